"""Time zones, and what their clock changes do to a wall-clock time."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from smallhours.service.checks import known_zone

from .errors import WhenError


def find_zone(name: str) -> ZoneInfo:
    """The zone with this IANA name, in any letter case. An empty name is UTC."""
    if not (zone := known_zone(name)):
        raise WhenError(
            f"unknown time zone {name[:64]!r}; use an IANA name such as Europe/Berlin",
            "UNKNOWN_TIME_ZONE",
        )
    return zone


def every_instant(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """When the zone's clocks show this time: never if they skip it, twice if they repeat it."""
    first, second = _readings(wall, zone)
    return [] if first > second else sorted({first, second})


def one_instant(wall: datetime, zone: ZoneInfo) -> datetime:
    """When a fixed time fires: at the end of the gap if skipped, the first time if repeated."""
    first, second = _readings(wall, zone)
    if first <= second:
        return first
    start = second.replace(microsecond=0)
    new_offset = first.astimezone(zone).utcoffset()
    seconds = bisect_left(
        range(int((first - start).total_seconds()) + 1),
        True,
        key=lambda n: (start + timedelta(seconds=n)).astimezone(zone).utcoffset() == new_offset,
    )
    return start + timedelta(seconds=seconds)


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """The wall time read with the offset before a clock change, and with the one after."""
    return (
        wall.replace(tzinfo=zone, fold=0).astimezone(UTC),
        wall.replace(tzinfo=zone, fold=1).astimezone(UTC),
    )
