"""Reads amounts, durations and times as people type them, in options and in YAML alike."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from smallhours import settings
from smallhours.cli.exits import Mistake
from smallhours.scheduler.v1.schedule_pb2 import Budget, BudgetPeriod

T = TypeVar("T")


def option(name: str, read: Callable[..., T], text: str | None, *more: str) -> T | None:
    """Reads an option that was given. An empty one is unset."""
    try:
        return read(text, *more) if text else None
    except ValueError as error:
        raise Mistake(f"{name} is {text!r}, but {error}.") from None


def amount(name: str, text: str) -> int:
    return option(name, micros, text or " ") or 0


def micros(text: str) -> int:
    found = re.fullmatch(r"(-?)\$?([0-9]{1,10}(\.[0-9]{1,6})?|\.[0-9]{1,6})", text.strip())
    if not found:
        raise ValueError("it must be dollars such as 5 or 0.25, with no comma")
    return int(Decimal(found[1] + found[2]).scaleb(6))


def budget(text: str) -> Budget:
    found = re.fullmatch(r"(\S+?) ?(?:/|per |a ) ?(day|month)", " ".join(text.lower().split()))
    if not found:
        raise ValueError("it must be dollars a day or a month, such as 0.50/day or 5/month")
    period = BudgetPeriod.Value(f"BUDGET_PERIOD_{found[2].upper()}")
    return Budget(amount_micros=micros(found[1]), period=period)


def name(text: str) -> str:
    """One spelling for names that look the same, whatever keyboard or editor they came from."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError("it must be a whole number of up to 9 digits")
    return int(text)


def flag(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("it must be true or false")
    return text.lower() in ("true", "yes", "on")


def duration(text: str) -> Duration:
    value = Duration()
    value.FromTimedelta(settings.duration(text))
    return value


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        if known := [key for key in available_timezones() if key.lower() == name.strip().lower()]:
            return ZoneInfo(known[0])
        raise ValueError("the time zone must be an IANA name, such as Europe/Berlin") from None


def moment(text: str, zone_name: str) -> Timestamp:
    """With no offset it is read in the zone. A bare date is the start of that day."""
    try:
        read = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError("it must be a time such as 2027-07-14 or 2027-07-14T09:00") from None
    if not 1970 < read.year < 9000:
        raise ValueError("its year is out of range")
    value = Timestamp()
    value.FromDatetime(read.replace(tzinfo=read.tzinfo or zone(zone_name)).astimezone(UTC))
    return value


def last_moment(text: str, zone_name: str) -> Timestamp:
    """For an end. A bare date takes in the whole of that day."""
    is_date = re.fullmatch(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}", text.strip())
    return moment(f"{text.strip()}T23:59:59" if is_date else text, zone_name)


def labels(pairs: Iterable[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if pair and "=" not in pair:
            raise Mistake(f"--label is {pair!r}, but it must be KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs or () if pair)


def names(given: Iterable[str] | None) -> list[str]:
    """`--tool a,b` and `--tool a --tool b` are the same."""
    return [name for each in given or () for name in each.replace(",", " ").split()]


def member(kind: Any, word: str | None) -> Any:
    """The enum value for a word such as `over-budget`. No word is the unspecified value."""
    prefix = kind.Name(0).removesuffix("UNSPECIFIED")
    return kind.Value(prefix + (word or "unspecified").upper().replace("-", "_"))
