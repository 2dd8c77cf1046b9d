"""Step 1: claim what is due.

One transaction locks a batch of due schedules, advances their clocks and writes their leased
firings. If this dies before the commit, the schedules are still due. If it dies after, the firings
are open and their lease runs out, and `settle` hands them off on whichever replica is alive.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime, timedelta

import structlog

from smallhours.service import telemetry
from smallhours.service.db import Connection, Database, Row
from smallhours.service.loops import describe
from smallhours.type.v1.cause_pb2 import CAUSE_PLATFORM
from smallhours_scheduler import (
    changes,
    clock,
    firings,
    liveness,
    metrics,
    notices,
    schedules,
    wording,
)
from smallhours_scheduler.handoff import Claimed, Handoffs
from smallhours_scheduler.stored import DISABLED, Stored
from smallhours_scheduler.when import WhenError, parse, uses_anchor

BATCH = 1000
POLL = 1.0
# One batch with the runner and one on its way. A third is no faster, and makes people wait.
_IN_FLIGHT = 2
_HEARTBEAT = 3.0
# Counting a long outage takes a millisecond a rule. Other calls get a turn this often,
_SLICE = 0.003
# and the rest of the batch is left to the next claim after this long.
_MAX_PLANNING = 0.5
_TOO_LATE = "TOO_LATE", "Its grace window passed while no sweep ran, or while firing was on hold."
_SUPERSEDED = "SUPERSEDED", "A later occurrence was due by the time a sweep reached it."

log = structlog.get_logger()


class Sweep:
    """`on_claim` is told how many firings are on their way to the runner."""

    def __init__(
        self,
        db: Database,
        handoffs: Handoffs,
        on_claim: Callable[[int], None],
        expect_within: timedelta,
    ) -> None:
        self._db = db
        self._handoffs = handoffs
        self._on_claim = on_claim
        self._expect_within = expect_within
        self._in_flight: set[asyncio.Task[None]] = set()
        self._next_heartbeat = 0.0

    async def step(self) -> float:
        """Claims a batch, and gives the seconds until the next claim: 0 while rows are due."""
        while len(self._in_flight) >= _IN_FLIGHT:
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        more = await self._claim()
        if time.monotonic() >= self._next_heartbeat:
            await liveness.record_sweep(self._db.pool, self._expect_within)
            self._next_heartbeat = time.monotonic() + _HEARTBEAT
        if more:
            return 0
        seconds = await schedules.seconds_until_due(self._db.pool)
        if seconds is None:
            return POLL
        # Timers round to the millisecond. A row long due is locked by someone else.
        return min(POLL, seconds + 0.0006 if seconds > 0 else 0.001 - max(seconds, -2) / 20)

    async def drain(self, seconds: float | None = None) -> None:
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=seconds)
        for task in self._in_flight:
            task.cancel()

    async def _claim(self) -> bool:
        async with self._db.transaction() as conn:
            rows = await schedules.lock_due(conn, BATCH)
            if not rows:
                return False
            with telemetry.span("claim", schedules=len(rows)):
                trace = telemetry.traceparent()
                plan = _Plan(rows[0]["now"])
                whole = await plan.add(rows)
                await plan.write(self._db, conn)
        if missed := sum(gap.missed.occurrences for gap in plan.gaps):
            metrics.FIRINGS.labels("missed").inc(missed)
        if plan.claimed:
            self._on_claim(len(plan.claimed))
            task = asyncio.create_task(self._handoffs.send(plan.claimed, trace))
            self._in_flight.add(task)
            task.add_done_callback(self._landed)
        return len(rows) == BATCH or not whole

    def _landed(self, task: asyncio.Task[None]) -> None:
        self._in_flight.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            log.warning("a handoff is left to its lease", error=describe(error))


class _Plan:
    """What one claim will write. Schedules that share a rule and a due time share the work."""

    def __init__(self, now: datetime) -> None:
        self.claimed: list[Claimed] = []
        self.gaps: list[firings.Gap] = []
        self._now = now
        self._times: list[tuple[datetime, datetime, datetime | None]] = []
        self._plans: list[int] = []
        # By schedule id: those with nothing to run.
        self._idle: dict[str, clock.Advance | WhenError] = {}

    async def add(self, rows: list[Row]) -> bool:
        """False if it ran out of time before the last row."""
        known: dict[tuple[object, ...], tuple[clock.Advance | WhenError, int, int, int]] = {}
        began = rested = time.monotonic()
        for row in rows:
            # The zone, then when, due time, grace, end time and, if it matters, the anchor.
            key = (row[5], *row[14 : 19 if uses_anchor(row[14]) else 18])
            if not (found := known.get(key)):
                if (moment := time.monotonic()) - rested > _SLICE:
                    if moment - began > _MAX_PLANNING:
                        return False
                    await asyncio.sleep(0)
                    rested = time.monotonic()
                found = known[key] = self._work_out(row)
            advance, plan, due, start_by = found
            if isinstance(advance, WhenError) or not advance.run:
                self._idle[row[0]] = advance
                continue
            self.claimed.append(Claimed(clock.firing_id(row[0], due), due, start_by, row))
            self._plans.append(plan)
            if advance.missed:
                gap = firings.Gap(row[0], row[1], advance.missed, *_SUPERSEDED, CAUSE_PLATFORM)
                self.gaps.append(gap)
        return True

    def _work_out(self, row: Row) -> tuple[clock.Advance | WhenError, int, int, int]:
        try:
            rule = parse(row["when"], row["time_zone"], row["anchor_time"])
        except WhenError as error:
            return error, 0, 0, 0
        advance = clock.advance(
            rule, row["next_run_time"], self._now, row["grace_seconds"], row["end_time"]
        )
        if not advance.run:
            return advance, 0, 0, 0
        due, start_by = advance.run
        self._times.append((due, start_by, advance.next_run_time))
        return advance, len(self._times) - 1, clock.micros(due), clock.micros(start_by)

    async def write(self, db: Database, conn: Connection) -> None:
        if self.claimed:
            places = [one.schedule[12] for one in self.claimed]
            ids = [one.id for one in self.claimed]
            await firings.claim(conn, places, ids, self._plans, self._times)
        if self._idle:
            await self._write_idle(db, conn)
        await firings.record_missed(conn, self.gaps)

    async def _write_idle(self, db: Database, conn: Connection) -> None:
        advanced: list[Stored] = []
        unreadable: list[changes.Change] = []
        messages = []
        for old in await schedules.lock(conn, self._idle):
            advance = self._idle[old.id]
            if isinstance(advance, WhenError):
                detail = f"Its time can no longer be read: {advance}."
                off = old.in_state(DISABLED, self._now, advance.reason, detail, CAUSE_PLATFORM)
                unreadable.append((old, off))
                messages.append(wording.cannot_run(off))
                continue
            assert advance.missed
            gap = firings.Gap(old.id, old.user_id, advance.missed, *_TOO_LATE, CAUSE_PLATFORM)
            self.gaps.append(gap)
            new = old._replace(next_run_time=advance.next_run_time)
            advanced.append(new.finished(self._now) if new.spent else new)
            if not old.recurring:
                messages.append(wording.missed(old, "", *_TOO_LATE))
        await schedules.update(conn, advanced)
        await changes.save(db, conn, unreadable, self._now)
        await notices.owe(db, conn, messages)
