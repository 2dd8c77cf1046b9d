"""ApplySchedules: makes a user's named set match a list, in one transaction."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import datetime

from smallhours import errors
from smallhours.runner.v1.handoff_pb2 import BookingCheck
from smallhours.scheduler.v1 import scheduler_pb2 as pb
from smallhours.service import audit, checks
from smallhours.service.db import Connection
from smallhours.type.v1.access_pb2 import Principal
from smallhours_scheduler import authority, booking, changes, clock, fields, schedules
from smallhours_scheduler.booking import Bookings
from smallhours_scheduler.stored import ACTIVE, Stored
from smallhours_scheduler.when import same_when

MAX_SCHEDULES = 10_000
# Other calls get a turn after this many schedules.
_SLICE = 100
_STATE = Stored._fields.index("recurring")

Wanted = list[tuple[Stored, BookingCheck]]


async def read(bookings: Bookings, caller: Principal, request: pb.ApplySchedulesRequest) -> Wanted:
    set_name = checks.text("set_name", request.set_name, fields.MAX_NAME, required=True).strip()
    checks.length("schedules", request.schedules, MAX_SCHEDULES)
    drafts: dict[str, Stored] = {}
    for position, schedule in enumerate(request.schedules):
        with _about(position, schedule.name):
            checks.text("name", schedule.name, fields.MAX_NAME, required=True)
            row = booking.draft(caller, schedule, set_name)
            if drafts.setdefault(row.name, row) is not row:
                raise checks.invalid("name", "is used twice in the set")
        await _take_turns(position)
    answers = await bookings.check_all([booking.place(row) for row in drafts.values()])
    return list(zip(drafts.values(), answers, strict=True))


async def apply(
    bookings: Bookings,
    conn: Connection,
    caller: Principal,
    request: pb.ApplySchedulesRequest,
    wanted: Wanted,
) -> pb.ApplySchedulesResponse:
    now = await schedules.lock_users(conn, [caller.user_id])
    stored = await schedules.lock_set(conn, caller.user_id, request.set_name.strip())
    now = await schedules.now(conn) if stored else now
    left = {row.name: row for row in stored}
    response = pb.ApplySchedulesResponse()
    created: list[Stored] = []
    updated: list[changes.Change] = []
    for position, (row, check) in enumerate(wanted):
        old = left.pop(row.name, None)
        with _about(position, row.name):
            if old is None:
                new = clock.booked(booking.approved(caller, row, check), now, bookings.limits.floor)
            else:
                new = _revised(bookings, caller, old, row, check, now)
        change = response.changes.add(
            kind=pb.CHANGE_KIND_UNCHANGED, schedule=fields.schedule_message(new)
        )
        if old is None:
            change.kind = pb.CHANGE_KIND_CREATE
            created.append(new)
        elif new is not old:
            change.kind = pb.CHANGE_KIND_UPDATE
            change.fields.extend(fields.differences(old, new))
            change.previous.CopyFrom(fields.schedule_message(old))
            updated.append((old, new))
        await _take_turns(position)
    pruned = list(left.values())
    for position, row in enumerate(pruned):
        response.changes.add(kind=pb.CHANGE_KIND_DELETE, schedule=fields.schedule_message(row))
        await _take_turns(position)

    slots = len(created) - sum(row.state == ACTIVE for row in pruned)
    slots += sum((new.state == ACTIVE) - (old.state == ACTIVE) for old, new in updated)
    await bookings.require_slots(conn, caller.user_id, slots)
    if not request.dry_run:
        await changes.remove(bookings.db, conn, pruned)
        await changes.save(bookings.db, conn, updated, now)
        await changes.add(bookings.db, conn, created, now)
        await audit.record(
            bookings.db,
            conn,
            *(changes.booking_entry(caller, "create", row) for row in created),
            *(changes.booking_entry(caller, "update", row) for _, row in updated),
            *(changes.entry(caller, "delete", row) for row in pruned),
        )
    return response


def _revised(
    bookings: Bookings,
    caller: Principal,
    old: Stored,
    row: Stored,
    check: BookingCheck,
    now: datetime,
) -> Stored:
    """`old` itself if nothing differs."""
    authority.require_found(row, check)
    new = Stored._make((old.id, *row[1:_STATE], *old[_STATE:]))
    new = new._replace(channel_id=check.channel_id)
    # Applying the same set again must not approve tools that the agent has gained since.
    same = (old.prompt, old.agent_id, old.read_only) == (new.prompt, new.agent_id, new.read_only)
    if same and new.approved_tools in ([], old.approved_tools):
        new = new._replace(approved_tools=old.approved_tools)
    else:
        new = new._replace(approved_tools=authority.approve(caller, new, check))
    if not fields.differences(old, new):
        return old
    authority.require_bookable(caller, new, check)
    rebook = not same_when(old.when, new.when)
    return clock.edited(old, new, now, bookings.limits.floor, rebook=rebook)


@contextlib.contextmanager
def _about(position: int, name: str) -> Iterator[None]:
    """Says in a refusal which of the schedules it is about."""
    try:
        yield
    except errors.Error as error:
        error.message = f"schedules[{position}] ({name[:60]!r}): {error.message}"
        raise


async def _take_turns(position: int) -> None:
    if position % _SLICE == _SLICE - 1:
        await asyncio.sleep(0)
