"""Admits handoffs. The runner is the one decider: afterwards each firing has exactly one run.

A run that has a slot is leased by the statement that admits it. The rest are queued for any
replica. If this dies before its commit, the scheduler hands off again, and a repeat adds nothing.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from smallhours.grants.v1 import grants_pb2
from smallhours.runner.v1.handoff_pb2 import Handoff
from smallhours.service import telemetry
from smallhours.service.loops import is_outage
from smallhours_runner.agents import registry
from smallhours_runner.channels import members
from smallhours_runner.runs import endings, jobs, queue, rounds, slots
from smallhours_runner.runs.authority import Authority
from smallhours_runner.runs.live import LiveTurn
from smallhours_runner.runs.rescue import Rescuer
from smallhours_runner.runs.worker import Worker
from smallhours_runner.turn import Job, Result, Runnable

# Checks older than this are made again before the run starts.
_VETTED_SECONDS = 2

log = structlog.get_logger()


class _Entry(NamedTuple):
    job: Job
    agent: Runnable
    handoff: Handoff


class Admission:
    def __init__(self, worker: Worker, authority: Authority, rescuer: Rescuer) -> None:
        self._worker, self._authority, self._rescuer = worker, authority, rescuer
        self._runtime, self._db = worker.runtime, worker.runtime.db
        # Rounds of one replica would only race for the same slots.
        self._one_at_a_time = asyncio.Lock()

    async def admit(self, handoffs: Sequence[Handoff]) -> list[int]:
        """Gives the positions of the handoffs whose grant is not one of ours."""
        checked_at = time.monotonic()
        verified = await self._authority.verify([handoff.grant for handoff in handoffs])
        # Shielded: a caller that hangs up must not leave runs leased and never started.
        deciding = asyncio.create_task(self._decide(handoffs, verified, checked_at))
        try:
            return await asyncio.shield(deciding)
        except asyncio.CancelledError:
            deciding.add_done_callback(_report_fault)
            raise

    async def _decide(
        self,
        handoffs: Sequence[Handoff],
        verified: grants_pb2.VerifyGrantsResponse,
        checked_at: float,
    ) -> list[int]:
        await self._worker.precedence.give_way(len(handoffs))
        batch = list(map(jobs.from_handoff, handoffs, verified.claims))
        async with self._db.pool.acquire() as conn:
            agents = await registry.resolve(self._runtime, conn, {job.agent_id for job in batch})
            inside = await members.current(conn, {(job.channel_id, job.user_id) for job in batch})
            now, restored = await queue.now_and_restored_micros(conn)
        forged, fit = [], []
        refused: dict[tuple[str, str], tuple[Result, list[Job]]] = {}
        for position, (job, verdict) in enumerate(zip(batch, verified.verdicts, strict=True)):
            if verdict == grants_pb2.VERDICT_FORGED:
                forged.append(position)
                continue
            if job.due_micros <= restored:
                ending = endings.RESTORED
            elif now > job.start_by_micros:
                ending = endings.TOO_LATE
            elif verdict != grants_pb2.VERDICT_VALID:
                ending = endings.BY_VERDICT[verdict]
            elif job.agent_id not in agents:
                ending = endings.agent_not_found(job.agent_id)
            elif (job.channel_id, job.user_id) not in inside:
                ending = endings.NOT_A_MEMBER
            else:
                fit.append(_Entry(job, agents[job.agent_id], handoffs[position]))
                continue
            refused.setdefault((ending.reason, ending.detail), (ending, []))[1].append(job)
        if fit and (blocked := await self._add(fit, checked_at)):
            # What is in the way may itself be overdue, or a dead runner's.
            await self._rescuer.step()
            blocked = await self._add(blocked, checked_at)
            refused["", ""] = endings.OVERLAP, [entry.job for entry in blocked]
        for ending, unstarted in refused.values():
            async with self._db.transaction() as conn:
                await queue.record_unstarted(self._db, conn, unstarted, ending)
        return forged

    async def _add(self, entries: list[_Entry], checked_at: float) -> list[_Entry]:
        """Gives those that exist already, or whose schedule has a live run."""
        async with self._one_at_a_time:
            await self._worker.committer.catch_up()
            await self._worker.precedence.give_way(len(entries))
            try:
                return await self._insert(entries, checked_at, start=True)
            except slots.Overbooked:
                return await self._insert(entries, checked_at, start=False)

    async def _insert(
        self, entries: list[_Entry], checked_at: float, *, start: bool
    ) -> list[_Entry]:
        worker, cipher = self._worker, self._runtime.cipher
        parent, until = telemetry.traceparent(), checked_at + _VETTED_SECONDS
        async with rounds.begin(worker, behind_queue=True, vetted_until=until) as this:
            conn, free, lease, turns = this
            sealed = [
                None
                if start and not worker.draining and free.take(job.user_id, agent)
                else jobs.seal(cipher, job.id, handoff)
                for job, agent, handoff in entries
            ]
            added = await queue.admit(conn, [e.job for e in entries], sealed, lease, parent)
            blocked = []
            for entry, queued in zip(entries, sealed, strict=True):
                if entry.job.id not in added:
                    blocked.append(entry)
                    continue
                added.remove(entry.job.id)  # a batch may name a run twice
                if not queued:
                    turns.append(LiveTurn(worker, entry.job, entry.agent, lease.id, parent))
            if any(sealed):
                await self._db.notify(conn, queue.QUEUE)
        return blocked


def _report_fault(deciding: asyncio.Task[list[int]]) -> None:
    """Its caller has gone, and will hand off again, so an outage is no news."""
    if not deciding.cancelled() and (error := deciding.exception()) and not is_outage(error):
        log.error("admission failed", exc_info=error)
