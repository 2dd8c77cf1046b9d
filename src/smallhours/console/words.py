"""Times, money and states as a person reads them."""

import functools
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from importlib import resources
from typing import NamedTuple
from zoneinfo import ZoneInfo

from google.protobuf.timestamp_pb2 import Timestamp

from smallhours.runner.v1 import runs_pb2
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.type.v1 import cause_pb2


class Status(NamedTuple):
    label: str
    tone: str  # good, quiet, live, warn, bad or idle: a colour and a shape in the style sheet


_STATUSES = {
    "ACTIVE": Status("Active", "good"),
    "PAUSED": Status("Paused", "idle"),
    "DISABLED": Status("Switched off", "bad"),
    "FINISHED": Status("Finished", "idle"),
    "PENDING": Status("Starting", "live"),
    "QUEUED": Status("Queued", "live"),
    "RUNNING": Status("Running", "live"),
    "PARKED": Status("Waiting for an answer", "warn"),
    "SUCCEEDED": Status("Succeeded", "good"),
    "QUIET": Status("Nothing to report", "quiet"),
    "FAILED": Status("Failed", "bad"),
    "INTERRUPTED": Status("Interrupted", "bad"),
    "CANCELLED": Status("Cancelled", "idle"),
    "SKIPPED": Status("Skipped", "idle"),
    "MISSED": Status("Missed", "warn"),
    "OVER_BUDGET": Status("Over budget", "warn"),
}
_UNKNOWN = Status("Unknown", "idle")
_CAUSES = {
    cause_pb2.CAUSE_OWNER: "The routine's owner can put this right.",
    cause_pb2.CAUSE_PROVIDER: "The fault lies with the model provider or the remote agent.",
    cause_pb2.CAUSE_PLATFORM: "The operators of this deployment can put this right.",
}
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def status(of: schedule_pb2.Schedule | schedule_pb2.Firing | runs_pb2.Run) -> Status:
    if isinstance(of, runs_pb2.Run) and of.quiet:
        return _STATUSES["QUIET"]
    name = "outcome" if isinstance(of, schedule_pb2.Firing) else "state"
    enum = of.DESCRIPTOR.fields_by_name[name].enum_type
    value = enum.values_by_number.get(getattr(of, name)) if enum else None
    # SCHEDULE_STATE_, FIRING_OUTCOME_ and RUN_STATE_ are two words each.
    return _STATUSES.get(value.name.split("_", 2)[2], _UNKNOWN) if value else _UNKNOWN


def cause(value: cause_pb2.Cause.ValueType) -> str:
    return _CAUSES.get(value, "")


def money(micros: int) -> str:
    """Cents, or two significant digits for less, so that a small charge never reads as free."""
    places = 2 if micros == 0 or abs(micros) >= 100_000 else min(8 - len(str(abs(micros))), 6)
    whole, _, part = f"{Decimal(micros).scaleb(-6):,.{places}f}".partition(".")
    return f"${whole}.{part.rstrip('0').ljust(2, '0')}"


@functools.cache
def zone(name: str) -> tzinfo:
    """From the tzdata package, as the scheduler reads it: the system's rules may be older."""
    try:
        with resources.files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
            return ZoneInfo.from_file(file, key=name)
    except (ValueError, OSError):
        # The services may know a zone that this machine does not. Every time names its zone.
        return UTC


def moment(time: Timestamp, zone_name: str, now: datetime) -> str:
    try:
        local = time.ToDatetime(zone(zone_name))
    except OverflowError:
        local = time.ToDatetime(UTC)
    year = "" if local.year == now.year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M %Z}"


def relative(time: Timestamp, now: datetime) -> str:
    ahead = time.ToDatetime(UTC) - now
    seconds = abs(ahead.total_seconds())
    if seconds < 45:
        return "in under a minute" if ahead > timedelta(0) else "just now"
    name, size = next((n, s) for n, s in _UNITS if seconds >= 1.5 * s or n == "minute")
    said = counted(round(seconds / size), name)
    return f"in {said}" if ahead > timedelta(0) else f"{said} ago"


def length(span: timedelta) -> str:
    """Its two largest units."""
    if span < timedelta(seconds=1):
        return f"{max(span // timedelta(milliseconds=1), 0)} ms"
    left, parts = round(span.total_seconds()), []
    for name, size in _UNITS:
        number, left = divmod(left, size)
        if number:
            parts.append(counted(number, name))
    return " ".join(parts[:2])


def took(of: schedule_pb2.Firing | runs_pb2.Run) -> str:
    if not (of.HasField("start_time") and of.HasField("end_time")):
        return ""
    return length(of.end_time.ToDatetime(UTC) - of.start_time.ToDatetime(UTC))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
