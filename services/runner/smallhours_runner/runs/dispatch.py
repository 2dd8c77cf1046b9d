"""Starts queued runs: attended ones first, and within a lane, users in turn.

Leasing is one transaction. If this dies before it commits, the runs stay queued for any replica.
"""

import asyncio
import json
import time
from dataclasses import dataclass, field

from smallhours.service.cipher import Undecryptable
from smallhours.service.db import Connection, Row
from smallhours_runner.agents import registry
from smallhours_runner.runs import endings, jobs, queue, slots
from smallhours_runner.runs.live import LiveTurn
from smallhours_runner.runs.worker import Worker
from smallhours_runner.turn import Result, Runnable

_USERS_PER_ROUND = 200
# A replica whose event loop is this far behind leaves unattended runs to others, for a while.
_BUSY_LAG, _MAX_DEFERRAL = 0.01, 1.0
_AFTER_A_RACE = 0.05


@dataclass
class _Round:
    conn: Connection
    free: slots.Slots
    lease: queue.Lease
    agents: dict[str, Runnable]
    leased: list[Row] = field(default_factory=list)


class Dispatcher:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._runtime, self._db = worker, worker.runtime, worker.runtime.db
        # By lane, the last user served.
        self._served = {False: "", True: ""}
        self._unattended_at = 0.0
        self._raced = False
        # True while runs were left waiting, so that a freed slot is worth another look.
        self.backlog = False

    async def step(self) -> float | None:
        lanes = await queue.lanes_waiting(self._db.pool)
        self.backlog, self._raced = bool(lanes), False
        for unattended in lanes:
            if unattended and await self._is_busy():
                return 0
            served = self._served.copy()
            try:
                if await self._round(unattended_too=unattended):
                    return 0
            except slots.Overbooked:
                # The same lane and users go again, or others would get the slots that are left.
                self._served = served
                return _AFTER_A_RACE
        return _AFTER_A_RACE if self._raced else None

    async def _is_busy(self) -> bool:
        began = time.monotonic()
        if self._worker.held and began - self._unattended_at < _MAX_DEFERRAL:
            await asyncio.sleep(0.001)
            if time.monotonic() - began > _BUSY_LAG:
                return True
        self._unattended_at = began
        return False

    async def _round(self, *, unattended_too: bool) -> bool:
        """Whether any run left the queue."""
        worker, lease = self._worker, self._worker.new_lease()
        turns: list[LiveTurn] = []
        try:
            async with self._db.transaction() as conn:
                free = await slots.count(conn, worker.caps, len(worker.held), behind_queue=False)
                if not free.any_left():
                    return False
                agents = await registry.resolve(self._runtime, conn, set(free.by_agent))
                this = _Round(conn, free, lease, agents)
                # One count serves both lanes, so no slot can come free behind an attended run.
                moved = await self._lap(this, unattended=False) or (
                    unattended_too and await self._lap(this, unattended=True)
                )
                if turns := await self._turns(this):
                    await free.claim(conn, lease.id)
                return moved
        except slots.Overbooked:
            turns.clear()
            raise
        finally:
            worker.start(turns, vetted=False)

    async def _lap(self, this: _Round, *, unattended: bool) -> bool:
        """Goes on from the last user served, round to the first who has something to start."""
        for after in dict.fromkeys((self._served[unattended], "")):
            while this.free.any_left() and (
                users := await queue.users_waiting(this.conn, unattended, after, _USERS_PER_ROUND)
            ):
                if await self._serve(this, unattended, users):
                    return True
                after = users[-1]
        return False

    async def _serve(self, this: _Round, unattended: bool, users: list[str]) -> bool:
        conn, agents = this.conn, this.agents
        full = [name for name, agent in agents.items() if this.free.agent_is_full(agent)]
        each = min(self._worker.caps.user, slots.ROUND // len(users))
        heads = await queue.heads(conn, unattended, users, each, full)
        agents |= await registry.resolve(
            self._runtime, conn, {head["agent_id"] for head in heads} - agents.keys()
        )
        orphans = [head for head in heads if head["agent_id"] not in agents]
        for head in orphans:
            await self._end(conn, head, endings.agent_not_found(head["agent_id"]))
        await self._lease(this, unattended, [head for head in heads if head["agent_id"] in agents])
        return bool(this.leased or orphans)

    async def _lease(self, this: _Round, unattended: bool, heads: list[Row]) -> None:
        """Leases as many as fit, and passes over those that another replica is leasing."""
        while chosen := {
            head["id"]: head
            for head in heads
            if this.free.take(head["user_id"], this.agents[head["agent_id"]])
        }:
            self._served[unattended] = next(reversed(chosen.values()))["user_id"]
            this.leased += await queue.take(self._db, this.conn, list(chosen), this.lease)
            for run_id in chosen.keys() - {row["id"] for row in this.leased}:
                this.free.cede(this.agents[chosen[run_id]["agent_id"]])
                self._raced = True
            heads = [head for head in heads if head["id"] not in chosen]

    async def _turns(self, this: _Round) -> list[LiveTurn]:
        turns = []
        for row in this.leased:
            try:
                job = jobs.from_row(self._runtime.cipher, row)
            except Undecryptable:
                await self._end(this.conn, row, endings.UNREADABLE_HANDOFF)
                continue
            agent = this.agents[job.agent_id]
            turn = LiveTurn(self._worker, job, agent, this.lease.id, row["traceparent"] or "")
            if row["pending"]:
                turn.last_sequence, turn.spent_micros = row["last_sequence"], row["cost_micros"]
                turn.denied_tools = json.loads(row["record"] or "{}").get("denied_tools", [])
                turn.began -= json.loads(row["session"])["seconds"]
            turns.append(turn)
        return turns

    async def _end(self, conn: Connection, row: Row, ending: Result) -> None:
        await queue.end(self._db, conn, ending, "id = $5 AND state + 0 <= 2", row["id"])
