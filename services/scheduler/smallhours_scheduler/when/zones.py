"""Time zones, read from the tzdata package so that every replica has the same rules."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from .errors import WhenError

_MAX_LENGTH = 64
_NAMES = {name.lower(): name for name in files("tzdata").joinpath("zones").read_text().split()}


def find_zone(name: str) -> ZoneInfo:
    """The zone with this IANA name, in any letter case. An empty name is UTC."""
    known = _NAMES.get(name.strip().lower() or "utc") if len(name) <= _MAX_LENGTH else None
    if known is None:
        raise WhenError(
            f"unknown time zone {name[:_MAX_LENGTH]!r}; use an IANA name such as Europe/Berlin",
            "UNKNOWN_TIME_ZONE",
        )
    return _load(known)


@cache
def _load(name: str) -> ZoneInfo:
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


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
