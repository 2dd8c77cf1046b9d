"""Runs the turns that this replica has leased, and watches over them.

If the replica dies, its leases lapse and `rescue` ends those runs as interrupted. If it only
freezes, it learns on waking that they are no longer its own, and stops them.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import structlog
from prometheus_client import Gauge

from smallhours.runner.v1 import runs_pb2
from smallhours.service import telemetry
from smallhours.service.batcher import Batcher
from smallhours.service.lifecycle import Service
from smallhours.service.loops import is_outage, patiently
from smallhours_runner import settings
from smallhours_runner.credits import ledger
from smallhours_runner.runs import endings, events, leases, queue
from smallhours_runner.runs.authority import Authority
from smallhours_runner.runs.commit import Committer
from smallhours_runner.runs.live import LiveTurn
from smallhours_runner.runs.precedence import Precedence
from smallhours_runner.runs.slots import Caps
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools.values import storable
from smallhours_runner.turn import Job, Result, Stop

# How long a stopped agent may spend settling before it is cancelled again.
_SETTLING_SECONDS = 30
_MAX_REPLY = 200_000

HELD = Gauge("smallhours_runs_held", "Runs that this replica holds")

log = structlog.get_logger()


class Worker:
    def __init__(self, service: Service, runtime: Runtime, authority: Authority) -> None:
        self.runtime = runtime
        self.caps = Caps.read(runtime.env)
        self.lease_length = settings.LEASE(runtime.env)
        self.held: set[LiveTurn] = set()
        # Slots that rounds are committing leases for.
        self.reserved = 0
        self.draining = False
        # Called when slots have come free.
        self.on_release: Callable[[], None] = lambda: None
        self._authority = authority
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped_at: dict[LiveTurn, float] = {}
        self.precedence = Precedence()
        self.committer = Committer(service, self.precedence, self._release)
        self._chat_events = events.EventWriter(
            service, "attended events", events.ATTENDED_GAP, self.precedence.release
        )
        self._quiet_events = events.EventWriter(service, "events", events.UNATTENDED_GAP)
        self._row_objection = Batcher[LiveTurn, Result | None](
            lambda turns: leases.objections(runtime.db.pool, turns)
        )
        self._grant_objection = Batcher[LiveTurn, Result | None](authority.grant_objections)
        self._spent = Batcher(self._spent_this_period)
        beat = min(2.0, self.lease_length.total_seconds() / 5)
        service.repeat("leases", self._renew, beat, topic=queue.CANCEL, while_draining=True)
        service.repeat("grants", self._recheck_grants, 2, while_draining=True)
        service.repeat("time limits", self._enforce_time_limits, 0.5, while_draining=True)
        service.on_drain(self._drain)
        service.resources.push_async_callback(self._abandon)

    def load(self) -> int:
        return len(self.held) + self.reserved

    def new_lease(self) -> queue.Lease:
        return queue.Lease(secrets.randbits(62), self.lease_length)

    def start(self, turns: Sequence[LiveTurn], *, vetted: bool) -> None:
        """`vetted` says that lease, grant and membership were all checked a moment ago.

        Turns whose leasing commit may or may not have gone through are started unvetted: the check
        then drops those that are not ours.
        """
        self.held.update(turns)
        HELD.set(len(self.held))
        create_task = asyncio.get_running_loop().create_task
        self._tasks.update([create_task(self._work(turn, vetted)) for turn in turns])

    def has_events(self, turn: LiveTurn) -> None:
        (self._quiet_events if turn.job.unattended else self._chat_events).add(turn)

    async def objection(self, turn: LiveTurn) -> Result | None:
        # The lease comes last: grants may be slow, and it must hold when the tool starts.
        refused = await self._grant_objection(turn) if turn.job.grant else None
        return await self._row_objection(turn) or refused

    async def _work(self, turn: LiveTurn, vetted: bool) -> None:
        job = turn.job
        task = turn.task = asyncio.current_task()
        structlog.contextvars.bind_contextvars(run_id=job.id, schedule_id=job.schedule_id)
        try:
            with telemetry.span(
                "run",
                turn.traceparent,
                run_id=job.id,
                schedule_id=job.schedule_id,
                agent_id=job.agent_id,
            ):
                if not vetted or turn.stopped:
                    await self._vet(turn)
                if job.budget_micros:
                    await self._check_budget(turn)
                result = _checked(await turn.runnable.run(turn), job)
        except Stop as stop:
            result = stop.result
        except asyncio.CancelledError:
            result = endings.RUNNER_LOST
        except Exception as error:
            if not turn.stopped:
                log.error("agent failed", exc_info=error)
            result = endings.OUTAGE if is_outage(error) else endings.FAULT
        result = turn.stopped or result
        if result.detail and (detail := storable(result.detail)[:1000]) != result.detail:
            result = result._replace(detail=detail)
        if result.pending:
            turn.emit(runs_pb2.RunEvent(parked=runs_pb2.RunParked(calls=result.pending)))
        turn.task, turn.result = None, result
        self._tasks.discard(task)
        self.committer.add(turn)

    async def _vet(self, turn: LiveTurn) -> None:
        start_by = turn.job.start_by_micros
        try:
            async with asyncio.timeout(max(start_by / 1e6 - time.time(), 2) if start_by else None):
                await turn.authorize()
        except TimeoutError:
            raise Stop(endings.TOO_LATE) from None

    async def _check_budget(self, turn: LiveTurn) -> None:
        """No other run of the schedule is live, so nothing else can spend what is left."""
        left = turn.job.budget_micros - await patiently(lambda: self._spent(turn.job))
        turn.budget_left_micros = max(left, 0)
        if left <= 0 and turn.runnable.needs_credit:
            raise Stop(endings.OVER_BUDGET)

    async def _spent_this_period(self, batch: list[Job]) -> list[int]:
        return await ledger.spent_by_schedules(
            self.runtime.db.pool,
            [job.schedule_id for job in batch],
            [datetime.fromtimestamp(job.budget_since_micros / 1e6, UTC) for job in batch],
        )

    def _release(self, turns: Sequence[LiveTurn]) -> None:
        self.held.difference_update(turns)
        HELD.set(len(self.held))
        self.on_release()

    def _older_than(self, seconds: float) -> list[LiveTurn]:
        """A run that is over in a moment needs no watching."""
        since = time.monotonic() - seconds
        return [turn for turn in self.held if turn.task or turn.began < since]

    async def _renew(self) -> None:
        if turns := self._older_than(self.lease_length.total_seconds() / 5):
            pool = self.runtime.db.pool
            await leases.renew(pool, turns, self.lease_length)
            _stop_on(turns, await leases.objections(pool, turns))

    async def _recheck_grants(self) -> None:
        turns = [turn for turn in self.held if turn.task and turn.job.grant]
        for first in range(0, len(turns), 1000):
            batch = turns[first : first + 1000]
            _stop_on(batch, await self._authority.grant_objections(batch))

    async def _enforce_time_limits(self) -> None:
        now = time.monotonic()
        for turn in self.held:
            if turn.task and not turn.stopped and now - turn.began > turn.time_limit():
                turn.stop(endings.time_limit(turn.time_limit()))
        stuck = [turn for turn in self.held if turn.task and turn.stopped]
        self._stopped_at = {turn: self._stopped_at.get(turn, now) for turn in stuck}
        for turn, since in self._stopped_at.items():
            if turn.task and now - since > _SETTLING_SECONDS:
                turn.task.cancel()

    async def _drain(self, seconds: float) -> None:
        self.draining = True
        await self._until_idle(seconds)
        for turn in self.held:
            turn.stop(endings.RUNNER_LOST)
        await self._until_idle(2)

    async def _until_idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.held and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def _abandon(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)


def _stop_on(turns: Sequence[LiveTurn], objections: Sequence[Result | None]) -> None:
    for turn, objection in zip(turns, objections, strict=True):
        if objection:
            turn.stop(objection)


def _checked(result: Result, job: Job) -> Result:
    """Holds every kind of agent to the same rules."""
    if result.state == runs_pb2.RUN_STATE_PARKED:
        if job.unattended or not result.pending:
            raise RuntimeError("only an attended run with pending calls can park")
        return result
    message = "" if result.quiet else storable(result.message)
    if len(message) > _MAX_REPLY:
        message = f"{message[:_MAX_REPLY]}\n[cut at {_MAX_REPLY:,} characters]"
    if result.state == runs_pb2.RUN_STATE_SUCCEEDED and not result.quiet and not message.strip():
        return endings.EMPTY_REPLY
    return result if message == result.message else result._replace(message=message)
