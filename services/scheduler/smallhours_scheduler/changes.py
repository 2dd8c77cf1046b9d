"""Writes changes to schedules, with all that must be in the same transaction."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import structlog

from smallhours.service import audit
from smallhours.service.db import Connection, Database
from smallhours.type.v1 import access_pb2, cause_pb2
from smallhours.type.v1.access_pb2 import Principal
from smallhours_scheduler import clock, firings, metrics, schedules
from smallhours_scheduler.stored import ACTIVE, DISABLED, PAUSED, Stored

DUE_TOPIC = "due"
WITHDRAW_TOPIC = "withdraw"
SCHEDULER = Principal(role=access_pb2.ROLE_SCHEDULER)
# The sweep looks at least once a second, so only a nearer time needs to wake it.
_SOON = timedelta(seconds=3)
_STOPPED = {PAUSED: "SCHEDULE_PAUSED", DISABLED: "SCHEDULE_DISABLED"}

log = structlog.get_logger()

Change = tuple[Stored, Stored]  # Before and after.


def entry(caller: Principal, action: str, schedule: Stored, **details: str) -> audit.Entry:
    return audit.Entry(
        caller, f"schedule.{action}", schedule.id, schedule.user_id, schedule.id, details=details
    )


def booking_entry(caller: Principal, action: str, schedule: Stored, **details: str) -> audit.Entry:
    """An entry that also says what was approved."""
    tools = ",".join(schedule.approved_tools)
    return entry(
        caller, action, schedule, agent_id=schedule.agent_id, approved_tools=tools, **details
    )


async def add(db: Database, conn: Connection, rows: Sequence[Stored], now: datetime) -> None:
    await schedules.insert(conn, rows)
    await _wake_sweep(db, conn, rows, now)


async def save(db: Database, conn: Connection, changes: Sequence[Change], now: datetime) -> None:
    """Saves edits to locked schedules. No occurrence goes unrecorded, and none starts once off."""
    if not changes:
        return
    rows = [after for _, after in changes]
    await schedules.update(conn, rows)
    await firings.record_missed(conn, [gap for change in changes if (gap := _gap(*change, now))])
    for state, reason in _STOPPED.items():
        if stopped := [new for old, new in changes if new.state == state != old.state]:
            await _withdraw(db, conn, stopped, reason)
            if state == DISABLED:
                await _report_disabled(db, conn, stopped)
    await _wake_sweep(db, conn, rows, now)


async def remove(db: Database, conn: Connection, rows: Sequence[Stored]) -> None:
    """Deletes locked schedules. Their open firings stay until they have been settled."""
    if ids := [row.id for row in rows]:
        await schedules.delete(conn, ids)
        await firings.delete_closed(conn, ids)
        await _withdraw(db, conn, rows, firings.DELETED)


def _gap(before: Stored, after: Stored, now: datetime) -> firings.Gap | None:
    if not (missed := clock.abandoned(before, after, now)):
        return None
    reason = _STOPPED.get(after.state, "SCHEDULE_CHANGED")
    how = "changed" if after.state == ACTIVE else "switched off"
    detail = f"The schedule was {how} before a sweep reached this. {after.state_detail}".strip()
    cause = after.state_cause or cause_pb2.CAUSE_UNSPECIFIED
    return firings.Gap(before.id, before.user_id, missed, reason, detail, cause)


async def _withdraw(db: Database, conn: Connection, rows: Sequence[Stored], reason: str) -> None:
    if await firings.owe_withdrawal(conn, [row.id for row in rows], reason):
        await db.notify(conn, WITHDRAW_TOPIC)


async def _report_disabled(db: Database, conn: Connection, rows: Sequence[Stored]) -> None:
    entries = [entry(SCHEDULER, "disable", row, reason=row.state_reason) for row in rows]
    await audit.record(db, conn, *entries)
    for row in rows:
        metrics.SWITCHED_OFF.labels(row.state_reason).inc()
        log.info("schedule switched off", schedule_id=row.id, reason=row.state_reason)


async def _wake_sweep(
    db: Database, conn: Connection, rows: Sequence[Stored], now: datetime
) -> None:
    soon = now + _SOON
    if any(row.next_run_time and row.next_run_time < soon for row in rows):
        await db.notify(conn, DUE_TOPIC)
