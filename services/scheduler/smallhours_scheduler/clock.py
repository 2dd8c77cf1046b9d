"""The rules of time: what a claim does, and what booking and editing do to the clock."""

from datetime import datetime, timedelta
from hashlib import blake2b
from typing import NamedTuple

from smallhours.scheduler.v1 import schedule_pb2
from smallhours_scheduler.stored import ACTIVE, EPOCH, FINISHED, Stored
from smallhours_scheduler.when import (
    Every,
    Once,
    Rule,
    WhenError,
    find_zone,
    first_time,
    one_instant,
)

DEFAULT_TIME_LIMIT = 15 * 60
MICROSECOND = timedelta(microseconds=1)
_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


class Missed(NamedTuple):
    """Occurrences in a row that get one record between them."""

    first: datetime
    occurrences: int


class Advance(NamedTuple):
    missed: Missed | None
    # The occurrence to run and the time it must start by, unless that has passed.
    run: tuple[datetime, datetime] | None
    next_run_time: datetime | None


def advance(
    rule: Rule, due: datetime, now: datetime, grace_seconds: int, end_time: datetime | None
) -> Advance:
    """Accounts for every occurrence from `due` to `now`. Only the latest can run."""
    later, latest = rule.between(due, min(now, end_time or now))
    following = _before_end(rule.next_after(latest), end_time)
    start_by = latest + grace(rule, grace_seconds)
    if now > start_by:
        return Advance(Missed(due, later + 1), None, following)
    missed = Missed(due, later) if later else None
    return Advance(missed, (latest, min(start_by, following or start_by)), following)


def grace(rule: Rule, seconds: int) -> timedelta:
    if seconds:
        return timedelta(seconds=seconds)
    gap = rule.shortest_gap()
    if gap is None:
        return timedelta(hours=1)
    return min(max(gap / 4, timedelta(minutes=10)), timedelta(hours=24))


def abandoned(before: Stored, after: Stored, now: datetime) -> Missed | None:
    """Occurrences that were due and unclaimed when a change moved or stopped the clock."""
    due = before.next_run_time
    if not due or due > now or before.out_of_runs or after.next_run_time == due:
        return None
    try:
        later, _ = before.rule().between(due, min(now, before.end_time or now))
    except WhenError:
        later = 0
    return Missed(due, later + 1)


def booked(draft: Stored, now: datetime, floor: timedelta) -> Stored:
    """The schedule with its `when` counted from now."""
    draft = draft._replace(anchor_time=now, create_time=now, update_time=now, state_time=now)
    rule = draft.rule()
    first = _first_before_end(rule, draft, now, floor)
    return draft._replace(next_run_time=first, recurring=rule.shortest_gap() is not None)


def resumed(schedule: Stored, now: datetime, floor: timedelta) -> Stored:
    if schedule.out_of_runs:
        raise WhenError(f"it has made all {schedule.max_runs} of its runs", "MAX_RUNS")
    return schedule.switched_on(_first_before_end(schedule.rule(), schedule, now, floor), now)


def edited(old: Stored, new: Stored, now: datetime, floor: timedelta, *, rebook: bool) -> Stored:
    """`new` with the clock and state that follow from the edit. `rebook` counts `when` from now."""
    new = new._replace(anchor_time=now if rebook else old.anchor_time, update_time=now)
    upcoming = old.next_run_time
    if rebook or _moved_by_zone(old, new):
        rule = new.rule()
        upcoming = _first_before_end(rule, new, now, floor)
        new = new._replace(recurring=rule.shortest_gap() is not None)
    elif (new.end_time, new.max_runs) == (old.end_time, old.max_runs):
        return new._replace(version=old.version + 1)
    elif old.state in (ACTIVE, FINISHED):
        upcoming = _before_end(upcoming or new.rule().next_after(now), new.end_time)

    if old.state == FINISHED and upcoming and not new.out_of_runs:
        return new.switched_on(upcoming, now)
    if old.state == ACTIVE:
        new = new._replace(next_run_time=upcoming)
        # One that was spent already has an open firing, and finishes when that settles.
        if new.spent and not old.spent:
            return new.finished(now, cut_short=True)
    return new._replace(version=old.version + 1)


def _moved_by_zone(old: Stored, new: Stored) -> bool:
    """A delay, an instant with an offset and an elapsed interval are the same in every zone."""
    if new.time_zone == old.time_zone:
        return False
    try:
        before, after = old.rule(), new.rule()
    except WhenError:
        return True
    if isinstance(before, Once) and isinstance(after, Once):
        return before.time != after.time
    return not isinstance(after, Every) or after.wall_clock


def budget_period_start(period: int, time_zone: str, moment: datetime) -> datetime:
    zone = find_zone(time_zone)
    midnight = moment.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
    monthly = period == schedule_pb2.BUDGET_PERIOD_MONTH
    return one_instant(midnight.replace(day=1) if monthly else midnight, zone)


def micros(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def firing_id(schedule_id: str, due_micros: int) -> str:
    """A version 7 UUID: the due time, then a digest of the schedule's id."""
    time = f"{due_micros // 1000:012x}7{due_micros % 1000:03x}"
    rest = blake2b(schedule_id.encode() + time.encode(), digest_size=8).hexdigest()
    return f"{time[:8]}-{time[8:12]}-{time[12:]}-{_VARIANT[rest[0]]}{rest[1:4]}-{rest[4:]}"


def _before_end(moment: datetime | None, end_time: datetime | None) -> datetime | None:
    return None if moment and end_time and moment > end_time else moment


def _first_before_end(rule: Rule, schedule: Stored, now: datetime, floor: timedelta) -> datetime:
    first = first_time(rule, now, floor)
    if not _before_end(first, schedule.end_time):
        raise WhenError(f"its next time, {first:%Y-%m-%dT%H:%M:%SZ}, is after end_time", "END_TIME")
    return first
