"""Starts queued runs: attended ones first, and within a lane, users in turn.

Leasing is one transaction. If this dies before it commits, the runs stay queued for any replica.
"""

import asyncio
import json
import time

from smallhours.service.cipher import Undecryptable
from smallhours.service.db import Connection, Row
from smallhours_runner.agents import registry
from smallhours_runner.runs import endings, jobs, queue, rounds, slots
from smallhours_runner.runs.live import LiveTurn
from smallhours_runner.runs.rota import Rota
from smallhours_runner.runs.rounds import Round
from smallhours_runner.runs.worker import Worker
from smallhours_runner.turn import Result, Runnable

_USERS_PER_ROUND = 200
# A replica whose event loop is this far behind leaves unattended runs to others, for a while.
_BUSY_LAG, _MAX_DEFERRAL = 0.01, 1.0
_AFTER_A_RACE = 0.05

_Agents = dict[str, Runnable]


class Dispatcher:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._runtime, self._db = worker, worker.runtime, worker.runtime.db
        self._rotas = {False: Rota(), True: Rota()}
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
            rotas = self._rotas.copy()
            try:
                if await self._round(unattended_too=unattended):
                    return 0
            except slots.Overbooked:
                # The same lane and users go again, or others would get the slots that are left.
                self._rotas = rotas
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
        async with rounds.begin(self._worker, behind_queue=False) as this:
            if not this.free.any_left():
                return False
            agents = await registry.resolve(self._runtime, this.conn, set(this.free.by_agent))
            # One count serves both lanes, so no slot can come free behind an attended run.
            return await self._lap(this, agents, unattended=False) or (
                unattended_too and await self._lap(this, agents, unattended=True)
            )

    async def _lap(self, this: Round, agents: _Agents, *, unattended: bool) -> bool:
        """Goes on from the last user served, round to the first who has something to start."""
        after = self._rotas[unattended].last_user
        seen: set[str] = set()
        while this.free.any_left():
            users = await queue.users_waiting(this.conn, unattended, after, _USERS_PER_ROUND)
            if not (users := [user_id for user_id in users if user_id not in seen]):
                break
            if await self._serve(this, agents, unattended, users):
                return True
            seen.update(users)
            after = users[-1]
        return False

    async def _serve(
        self, this: Round, agents: _Agents, unattended: bool, users: list[str]
    ) -> bool:
        conn, is_full = this.conn, this.free.agent_is_full
        full = [name for name, agent in agents.items() if is_full(agent)]
        each = min(self._worker.caps.user, slots.ROUND // len(users))
        heads = await queue.heads(conn, unattended, users, each, full)
        agents |= await registry.resolve(
            self._runtime, conn, {head["agent_id"] for head in heads} - agents.keys()
        )
        orphans = [head for head in heads if head["agent_id"] not in agents]
        for head in orphans:
            await self._end(conn, head, endings.agent_not_found(head["agent_id"]))
        heads = [head for head in heads if head["agent_id"] in agents]
        if await self._lease(this, agents, unattended, heads) or orphans:
            return True
        # An agent that another replica has just filled may have hidden these users' other runs.
        filled = sum(map(is_full, agents.values())) > len(full)
        return filled and await self._serve(this, agents, unattended, users)

    async def _lease(
        self, this: Round, agents: _Agents, unattended: bool, heads: list[Row]
    ) -> bool:
        """Leases as many as fit, and passes over those that another replica is leasing."""
        rows: list[Row] = []
        heads = self._rotas[unattended].order(heads)
        while chosen := {
            head["id"]: head
            for head in heads
            if this.free.take(head["user_id"], agents[head["agent_id"]])
        }:
            self._rotas[unattended] = self._rotas[unattended].after([*chosen.values()], agents)
            rows += await queue.take(self._db, this.conn, list(chosen), this.lease)
            for run_id in chosen.keys() - {row["id"] for row in rows}:
                this.free.cede(agents[chosen[run_id]["agent_id"]])
                self._raced = True
            heads = [head for head in heads if head["id"] not in chosen]
        for row in rows:
            try:
                this.turns.append(self._turn(row, agents[row["agent_id"]], this.lease.id))
            except Undecryptable:
                await self._end(this.conn, row, endings.UNREADABLE_HANDOFF)
        return bool(rows)

    def _turn(self, row: Row, agent: Runnable, lease_id: int) -> LiveTurn:
        job = jobs.from_row(self._runtime.cipher, row)
        turn = LiveTurn(self._worker, job, agent, lease_id, row["traceparent"] or "")
        if row["pending"]:
            turn.last_sequence, turn.spent_micros = row["last_sequence"], row["cost_micros"]
            turn.denied_tools = json.loads(row["record"] or "{}").get("denied_tools", [])
            turn.began -= json.loads(row["session"])["seconds"]
        return turn

    async def _end(self, conn: Connection, row: Row, ending: Result) -> None:
        await queue.end(self._db, conn, ending, "id = $5 AND state + 0 <= 2", row["id"])
