"""Between the Schedule and Firing messages and their rows. What a caller sends is checked here."""

import json
import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from smallhours.scheduler.v1.schedule_pb2 import Budget, Firing, Schedule
from smallhours.service import checks
from smallhours.service.db import Row
from smallhours_scheduler.firings import PENDING
from smallhours_scheduler.stored import EPOCH, Stored
from smallhours_scheduler.when import WhenError, describe, find_zone

MAX_PROMPT = 16_000
MAX_NAME = 200
MAX_NOTE = 500
_MAX_TOOLS = 200
_DEFAULT_NAME = 60
_FIRING = set(Firing.DESCRIPTOR.fields_by_name) - {"run_id", "delivery_failure"}

Columns = dict[str, Any]


def _seconds(schedule: Any, field: str, most: int) -> int:
    if not schedule.HasField(field):
        return 0
    seconds: float = getattr(schedule, field).ToNanoseconds() / 1e9
    if not 1 <= seconds <= most:
        raise checks.invalid(field, f"must be from 1 second to {most // 3600} hours")
    return math.ceil(seconds)


def _tools(schedule: Schedule) -> Columns:
    checks.length("approved_tools", schedule.approved_tools, _MAX_TOOLS)
    names = (checks.text("approved_tools", name, 200) for name in schedule.approved_tools)
    return {"approved_tools": sorted({name.strip() for name in names})}


def _budget(schedule: Schedule) -> Columns:
    budget = schedule.budget
    if budget.amount_micros or budget.period:
        checks.number("budget.amount_micros", budget.amount_micros, 1, 10**15)
        if not budget.period:
            raise checks.invalid("budget.period", "is required: a day or a month")
    return {"budget_micros": budget.amount_micros, "budget_period": budget.period}


def labels_json(labels: Any) -> str:
    return json.dumps(checks.labels("labels", labels)) if labels else "{}"


def _id(field: str, value: str, *, required: bool) -> Columns:
    return {field: checks.text(field, value, checks.MAX_ID, required=required).strip()}


# Each field that a caller may set, and the columns that it becomes.
_READERS: dict[str, Callable[[Schedule], Columns]] = {
    "name": lambda s: {"name": checks.text("name", s.name, MAX_NAME).strip()},
    "prompt": lambda s: {"prompt": checks.text("prompt", s.prompt, MAX_PROMPT, required=True)},
    "when": lambda s: {"when": " ".join(checks.text("when", s.when, 200).split())},
    "time_zone": lambda s: {"time_zone": find_zone(s.time_zone).key},
    "agent_id": lambda s: _id("agent_id", s.agent_id, required=True),
    "channel_id": lambda s: _id("channel_id", s.channel_id, required=False),
    "approved_tools": _tools,
    "read_only": lambda s: {"read_only": s.read_only},
    "labels": lambda s: {"labels": labels_json(s.labels)},
    "grace": lambda s: {"grace_seconds": _seconds(s, "grace", 7 * 86400)},
    "time_limit": lambda s: {"time_limit_seconds": _seconds(s, "time_limit", 86400)},
    "end_time": lambda s: {
        "end_time": s.end_time.ToDatetime(UTC) if s.HasField("end_time") else None
    },
    "max_runs": lambda s: {"max_runs": checks.number("max_runs", s.max_runs, 0, 10**9)},
    "budget": _budget,
    "omit_history": lambda s: {"omit_history": s.omit_history},
}
SETTABLE = tuple(_READERS)
_REQUIRED = ("prompt", "when", "time_zone", "agent_id")
_COLUMNS_OF = {
    "grace": ("grace_seconds",),
    "time_limit": ("time_limit_seconds",),
    "budget": ("budget_micros", "budget_period"),
}


def given(schedule: Schedule) -> list[str]:
    """The settable fields that have a value."""
    return [field.name for field, _ in schedule.ListFields() if field.name in _READERS]


def masked(schedule: Schedule, paths: Iterable[str]) -> list[str]:
    """The fields that an update changes. Output-only ones in a mask are ignored."""
    if not (paths := [path.strip() for path in paths]):
        return given(schedule)
    if paths == ["*"]:
        return list(SETTABLE)
    for path in paths:
        if path not in Schedule.DESCRIPTOR.fields_by_name:
            raise checks.invalid(
                "update_mask", f"names {path[:100]!r}; it takes: {', '.join(SETTABLE)}"
            )
        if path == "state":
            raise checks.invalid("update_mask", "names state; use PauseSchedule or ResumeSchedule")
    return [path for path in paths if path in _READERS]


def read(schedule: Schedule, names: Iterable[str]) -> Columns:
    columns: Columns = {}
    for name in names:
        columns |= _READERS[name](schedule)
    return columns


def draft(schedule: Schedule, **more: str) -> Stored:
    columns = read(schedule, dict.fromkeys((*_REQUIRED, *given(schedule))))
    return Stored(**columns, **more)  # type: ignore[arg-type]


def default_name(prompt: str) -> str:
    name = " ".join(prompt.split(maxsplit=_DEFAULT_NAME))
    return name if len(name) <= _DEFAULT_NAME else f"{name[: _DEFAULT_NAME - 1].rstrip()}…"


def differences(old: Stored, new: Stored) -> list[str]:
    names = [
        name
        for name in SETTABLE
        if any(getattr(old, c) != getattr(new, c) for c in _COLUMNS_OF.get(name, (name,)))
    ]
    if "labels" in names and json.loads(old.labels) == json.loads(new.labels):
        names.remove("labels")
    return names


def weight(row: Stored) -> int:
    """A bound on the bytes of its message."""
    texts = row.prompt, row.labels, row.state_detail, row.name, *row.approved_tools
    return 1500 + 4 * sum(map(len, texts))


def etag(row: Stored) -> str:
    return f"{row.id[-8:]}.{row.version}"


def _stamp(moment: datetime | None) -> Timestamp | None:
    """Several times faster than protobuf's own conversion."""
    if moment is None:
        return None
    since = moment - EPOCH
    return Timestamp(seconds=since.days * 86400 + since.seconds, nanos=since.microseconds * 1000)


def schedule_message(row: Stored) -> Schedule:
    try:
        description = describe(row.rule())
    except WhenError as error:
        description = f"Cannot be read: {error}"
    message = Schedule(
        id=row.id,
        name=row.name,
        prompt=row.prompt,
        when=row.when,
        time_zone=row.time_zone,
        agent_id=row.agent_id,
        channel_id=row.channel_id,
        approved_tools=row.approved_tools,
        labels=json.loads(row.labels) if row.labels != "{}" else None,
        state=row.state,
        description=description,
        read_only=row.read_only,
        max_runs=row.max_runs,
        omit_history=row.omit_history,
        etag=etag(row),
        user_id=row.user_id,
        recurring=row.recurring,
        state_reason=row.state_reason,
        state_detail=row.state_detail,
        state_cause=row.state_cause,
        failure_count=row.failure_count,
        run_count=row.run_count,
        set_name=row.set_name,
        next_run_time=_stamp(None if row.spent else row.next_run_time),
        end_time=_stamp(row.end_time),
        create_time=_stamp(row.create_time),
        update_time=_stamp(row.update_time),
    )
    if row.grace_seconds:
        message.grace.seconds = row.grace_seconds
    if row.time_limit_seconds:
        message.time_limit.seconds = row.time_limit_seconds
    if row.budget_micros:
        message.budget.CopyFrom(Budget(amount_micros=row.budget_micros, period=row.budget_period))
    return message


def firing_message(row: Row) -> Firing:
    has_run = row["outcome"] != PENDING and row["start_by_time"] is not None
    return Firing(run_id=row["id"] if has_run else "", **{name: row[name] for name in _FIRING})
