"""Pausing, resuming, triggering and deleting."""

from datetime import UTC, datetime

from smallhours import errors
from smallhours.scheduler.v1 import scheduler_pb2 as pb
from smallhours.service import audit
from smallhours.service.db import Connection, Database, Row
from smallhours.type.v1.access_pb2 import ROLE_GRANT, Principal
from smallhours_scheduler import (
    authority,
    changes,
    clock,
    firings,
    liveness,
    notices,
    schedules,
    settle,
    wording,
)
from smallhours_scheduler.booking import Bookings, place
from smallhours_scheduler.stored import ACTIVE, DISABLED, FINISHED, PAUSED, Stored
from smallhours_scheduler.when import WhenError

_RESUME_BATCH = 50


async def _lock(conn: Connection, caller: Principal, schedule_id: str) -> tuple[Stored, datetime]:
    schedule = authority.visible(caller, schedule_id, await schedules.lock_one(conn, schedule_id))
    return schedule, await schedules.now(conn)


async def pause(db: Database, caller: Principal, schedule_id: str, note: str) -> Stored:
    by_its_run = caller.role == ROLE_GRANT
    async with db.transaction() as conn:
        old, now = await _lock(conn, caller, schedule_id)
        unchanged = old.state == PAUSED and note in ("", old.state_detail)
        if old.state == FINISHED or unchanged or (by_its_run and old.state != ACTIVE):
            return old
        new = old.in_state(PAUSED, now, "STOPPED_BY_RUN" if by_its_run else "PAUSED", note)
        await changes.save(db, conn, [(old, new)], now)
        await audit.record(db, conn, changes.entry(caller, "pause", new))
        if by_its_run:
            await notices.owe(db, conn, [wording.stopped(new, caller.run_id, note)])
        return new


async def resume(bookings: Bookings, caller: Principal, schedule_id: str) -> Stored:
    db = bookings.db
    async with db.transaction() as conn:
        await schedules.lock_users(conn, [caller.user_id])
        old, now = await _lock(conn, caller, schedule_id)
        if old.state == ACTIVE:
            return old
        try:
            new = clock.resumed(old, now, bookings.limits.floor)
        except WhenError as error:
            raise errors.FailedPrecondition(
                error.reason, f"Update this schedule before resuming it: {error}."
            ) from None
        await bookings.require_slots(conn, old.user_id, 1)
        await changes.save(db, conn, [(old, new)], now)
        await audit.record(db, conn, changes.entry(caller, "resume", new))
        return new


async def resume_all(
    bookings: Bookings, caller: Principal, request: pb.ResumeSchedulesRequest
) -> pb.ResumeSchedulesResponse:
    db, since = bookings.db, request.since_time.ToDatetime(UTC)
    response, after = pb.ResumeSchedulesResponse(), ""
    # A dry run switches nothing on, so it remembers the slots that it would have taken.
    would_take: dict[str, int] = {}
    while found := await schedules.disabled(
        db.pool, request.cause, request.agent_id, since, after, _RESUME_BATCH
    ):
        after, owners = found[-1].id, {row.user_id for row in found}
        taken = would_take if request.dry_run else {}
        answers = await bookings.check_all([place(row) for row in found])
        refused = {row.id for row, check in zip(found, answers, strict=True) if check.refusal}
        async with db.transaction() as conn:
            now = await schedules.lock_users(conn, owners)
            active = await schedules.count_active(conn, owners)
            resumed: list[changes.Change] = []
            for old in await schedules.lock(conn, [row.id for row in found]):
                if old.state != DISABLED:
                    continue
                owner = old.user_id
                new = None if old.id in refused else _resumed_if_possible(bookings, old, now)
                if new and active[owner] + taken.get(owner, 0) < bookings.limits.max_enabled:
                    taken[owner] = taken.get(owner, 0) + 1
                    resumed.append((old, new))
                else:
                    response.left_off += 1
            response.resumed += len(resumed)
            if not request.dry_run:
                await changes.save(db, conn, resumed, now)
                entries = [changes.entry(caller, "resume", new) for _, new in resumed]
                await audit.record(db, conn, *entries)
    return response


def _resumed_if_possible(bookings: Bookings, schedule: Stored, now: datetime) -> Stored | None:
    try:
        return clock.resumed(schedule, now, bookings.limits.floor)
    except WhenError:
        return None


async def trigger(db: Database, conn: Connection, caller: Principal, schedule_id: str) -> Row:
    schedule, now = await _lock(conn, caller, schedule_id)
    if schedule.state != ACTIVE:
        raise errors.FailedPrecondition(
            "SCHEDULE_NOT_ACTIVE",
            f"This schedule is switched off ({schedule.state_reason}), so it cannot be triggered.",
        )
    for held in await liveness.holds(conn):
        if held.agent_id in ("", schedule.agent_id):
            raise errors.FailedPrecondition("FIRING_HELD", liveness.hold_warning(held))
    start_by = now + clock.grace(schedule.rule(), schedule.grace_seconds)
    firing = await firings.trigger(conn, schedule, now, start_by)
    await audit.record(db, conn, changes.entry(caller, "trigger", schedule, firing=firing["id"]))
    await db.notify(conn, settle.TOPIC)
    return firing


async def delete(
    db: Database, conn: Connection, caller: Principal, schedule_id: str, etag: str
) -> None:
    schedule, _ = await _lock(conn, caller, schedule_id)
    authority.require_etag(schedule, etag)
    await changes.remove(db, conn, [schedule])
    await audit.record(db, conn, changes.entry(caller, "delete", schedule))
