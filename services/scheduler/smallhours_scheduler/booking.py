"""Creating and updating schedules. The runner is asked first, outside any transaction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from smallhours import errors
from smallhours.runner.v1.handoff_pb2 import Booking, BookingCheck, CheckBookingsRequest
from smallhours.scheduler.v1.schedule_pb2 import Schedule
from smallhours.scheduler.v1.scheduler_pb2 import (
    CreateScheduleRequest,
    CreateScheduleResponse,
    UpdateScheduleRequest,
)
from smallhours.service import audit, checks, requests
from smallhours.service.batcher import Batcher
from smallhours.service.db import Connection, Database
from smallhours.service.ids import new_id
from smallhours.type.v1.access_pb2 import ROLE_RUNNER, Principal
from smallhours_scheduler import authority, changes, clock, fields, schedules
from smallhours_scheduler.neighbours import Neighbours
from smallhours_scheduler.settings import Limits
from smallhours_scheduler.stored import ACTIVE, EPOCH, Stored
from smallhours_scheduler.when import parse, same_when, uses_anchor

Place = tuple[str, str, str]  # User, agent and channel.

_CHECK_BATCH = 1000
_CHECK_SECONDS = 4.0
# Changing anything else is booking the agent anew.
_COSMETIC = {"name", "labels"}


class New(NamedTuple):
    caller: Principal
    request: CreateScheduleRequest
    row: Stored
    warnings: list[str]


def place(schedule: Stored) -> Place:
    return schedule.user_id, schedule.agent_id, schedule.channel_id


def credit_warnings(checked: Iterable[tuple[str, BookingCheck]]) -> list[str]:
    """From pairs of an agent's id and its check."""
    return [
        f"The owner has no purchased credit, which scheduled runs of {agent_id!r} need: "
        "they will fail until some is added. Subscription credit is never used."
        for agent_id in sorted({agent_id for agent_id, check in checked if check.lacks_credit})
    ]


def draft(caller: Principal, schedule: Schedule, set_name: str = "") -> Stored:
    """A new schedule, checked as far as it can be without the runner and the time."""
    if caller.role == ROLE_RUNNER:
        given, schedule = schedule, Schedule(agent_id=caller.agent_id, channel_id=caller.channel_id)
        schedule.MergeFrom(given)
    row = fields.draft(schedule, id=new_id(), user_id=caller.user_id, set_name=set_name)
    parse(row.when, schedule.time_zone, EPOCH)
    authority.require_inherited(caller, row)
    return row


def approved(
    caller: Principal, row: Stored, check: BookingCheck, *, preview: bool = False
) -> Stored:
    authority.require_found(row, check)
    authority.require_bookable(caller, row, check)
    return row._replace(
        name=row.name or fields.default_name(row.prompt),
        channel_id=check.channel_id,
        approved_tools=authority.approve(caller, row, check, preview=preview),
    )


def merged(caller: Principal, old: Stored, schedule: Schedule, names: list[str]) -> Stored:
    """The schedule with the named fields replaced, before the runner is asked about it."""
    authority.require_etag(old, schedule.etag)
    new = old._replace(**fields.read(schedule, names))
    if "approved_tools" in names or _needs_approval(old, new):
        new = new._replace(**fields.read(schedule, ["approved_tools"]))
        if "read_only" not in names and (new.approved_tools or "approved_tools" in names):
            new = new._replace(read_only=not new.approved_tools)
    elif new.read_only:
        new = new._replace(approved_tools=[])
    authority.require_inherited(caller, new)
    return new


def _needs_approval(old: Stored, new: Stored) -> bool:
    return (old.prompt, old.agent_id) != (new.prompt, new.agent_id)


class Bookings:
    def __init__(self, db: Database, neighbours: Neighbours, limits: Limits) -> None:
        self.db = db
        self.limits = limits
        self._neighbours = neighbours
        self.check = Batcher(self.check_all)
        # Each user in a batch takes a lock, and PostgreSQL has room for only so many.
        self.create = Batcher(self._create_all, 50)

    async def check_all(self, places: Sequence[Place]) -> list[BookingCheck]:
        near, distinct = self._neighbours, list(dict.fromkeys(places))
        answers: list[BookingCheck] = []
        for start in range(0, len(distinct), _CHECK_BATCH):
            request = CheckBookingsRequest(
                bookings=[
                    Booking(user_id=user, agent_id=agent, channel_id=channel)
                    for user, agent, channel in distinct[start : start + _CHECK_BATCH]
                ]
            )
            # A runner that has just come up may be a second away from being connected.
            options = near.to_runner() | {"timeout": _CHECK_SECONDS}
            reply = await near.runner.CheckBookings(request, wait_for_ready=True, **options)
            answers += reply.checks
        by_place = dict(zip(distinct, answers, strict=True))
        return [by_place[one] for one in places]

    def over_cap(self) -> errors.Error:
        return errors.ResourceExhausted(
            "TOO_MANY_SCHEDULES",
            f"A user may have at most {self.limits.max_enabled} schedules switched on. "
            "Pause or delete one first.",
        )

    async def require_slots(self, conn: Connection, user_id: str, wanted: int) -> None:
        """Call it under the user's lock, before the change."""
        if wanted > 0:
            active = (await schedules.count_active(conn, [user_id]))[user_id]
            if active + wanted > self.limits.max_enabled:
                raise self.over_cap()

    async def _create_all(self, batch: list[New]) -> list[CreateScheduleResponse | Exception]:
        answers: list[CreateScheduleResponse | Exception] = []
        booked: list[tuple[New, Stored, CreateScheduleResponse]] = []
        owners = {new.row.user_id for new in batch}
        async with self.db.transaction() as conn:
            now = await schedules.lock_users(conn, owners)
            active = await schedules.count_active(conn, owners)
            for new in batch:
                try:
                    row = clock.booked(new.row, now, self.limits.floor)
                    if active[row.user_id] >= self.limits.max_enabled:
                        raise self.over_cap()
                except errors.Error as error:
                    answers.append(error)
                    continue
                schedule = fields.schedule_message(row)
                response = CreateScheduleResponse(schedule=schedule, warnings=new.warnings)
                answers.append(response)
                if not new.request.validate_only:
                    active[row.user_id] += 1
                    booked.append((new, row, response))
            await requests.remember(self.db, conn, [(n.caller, n.request, r) for n, _, r in booked])
            await changes.add(self.db, conn, [row for _, row, _ in booked], now)
            entries = [changes.booking_entry(n.caller, "create", row) for n, row, _ in booked]
            await audit.record(self.db, conn, *entries)
        return answers

    async def update_in(
        self,
        conn: Connection,
        caller: Principal,
        request: UpdateScheduleRequest,
        names: list[str],
        checked: tuple[Stored, BookingCheck],
    ) -> Stored:
        """`checked` is the merge that the runner was asked about, and its answer."""
        asked, check = checked
        await schedules.lock_users(conn, [asked.user_id])
        old = authority.visible(caller, asked.id, await schedules.lock_one(conn, asked.id))
        now = await schedules.now(conn)
        new = merged(caller, old, request.schedule, names)
        if place(new) != place(asked):
            raise errors.Aborted("CHANGED_MEANWHILE", "The schedule was just changed. Try again.")
        # Asking for a delay starts it again, unless it only came back in a copy of the schedule.
        asked_for = "when" in (request.update_mask.paths if request.schedule.state else names)
        again = asked_for and not old.recurring and uses_anchor(new.when)
        if again or set(fields.differences(old, new)) - _COSMETIC:
            authority.require_found(new, check)
            authority.require_bookable(caller, new, check)
            new = new._replace(channel_id=check.channel_id)
            tools_changed = (old.approved_tools, old.read_only) != (
                new.approved_tools,
                new.read_only,
            )
            if tools_changed or _needs_approval(old, new):
                tools = authority.approve(caller, new, check, preview=request.validate_only)
                new = new._replace(approved_tools=tools)
        new = new._replace(name=new.name or fields.default_name(new.prompt))
        if old.set_name and new.name != old.name:
            raise checks.invalid("name", f"is how the set {old.set_name!r} knows this schedule")
        changed = fields.differences(old, new)
        if not changed and not again:
            return old
        rebook = again or not same_when(old.when, new.when)
        new = clock.edited(old, new, now, self.limits.floor, rebook=rebook)
        await self.require_slots(conn, old.user_id, (new.state == ACTIVE) - (old.state == ACTIVE))
        if not request.validate_only:
            await changes.save(self.db, conn, [(old, new)], now)
            entry = changes.booking_entry(caller, "update", new, fields=",".join(changed or names))
            await audit.record(self.db, conn, entry)
        return new
