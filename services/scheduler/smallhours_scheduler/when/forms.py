"""Reading a `when` string into a rule that gives its occurrences."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import durationpy

from .cron import Cron, parse_cron
from .errors import WhenError
from .zones import find_zone, one_instant

MAX_LENGTH = 200
HORIZON = timedelta(days=36525)
_TOO_FAR = "is too far ahead; the most is 100 years"
_DAY = timedelta(days=1)
_FORMS = (
    "use in:10m, at:2027-07-14T09:00:00Z, every:90m, hourly, daily, weekly, "
    "or a five-field cron expression such as 0 9 * * 1-5"
)
_PRESETS = {"minutely": "1m", "hourly": "1h", "daily": "1d", "weekly": "1w"}
_PRESET_NOUNS = ("minute", "hour", "day", "week")
_NO_LENGTH = (
    "months and years are not durations, since their length varies; use at: for a date, "
    "or a cron expression such as 0 9 1 * * for the first of each month"
)
_UNITS = {
    spelling: unit
    for unit, words in {
        "ms": "millisecond milliseconds",
        "s": "sec secs second seconds",
        "m": "min mins minute minutes",
        "h": "hr hrs hour hours",
        "d": "day days",
        "w": "week weeks",
    }.items()
    for spelling in (unit, *words.split())
}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]*) ?")
_INSTANT = re.compile(
    r"(\d{4}-\d\d-\d\d)(?: ?t ?| )(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(z|utc|[+-] ?\d\d(?::?[0-5]\d)?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Once:
    time: datetime
    zone: ZoneInfo

    def next_after(self, after: datetime) -> datetime | None:
        return self.time if self.time > after else None

    def between(self, after: datetime, until: datetime) -> tuple[int, datetime]:
        return (1, self.time) if after < self.time <= until else (0, after)

    def shortest_gap(self) -> None:
        return None


@dataclass(frozen=True)
class Every:
    """Occurrence n is n periods after the anchor: elapsed time, or days on the wall clock."""

    period: timedelta
    wall_clock: bool
    anchor: datetime
    zone: ZoneInfo

    def next_after(self, after: datetime) -> datetime:
        return self._nth(self._count(after) + 1)

    def between(self, after: datetime, until: datetime) -> tuple[int, datetime]:
        first, last = self._count(after), self._count(until)
        return (last - first, self._nth(last)) if last > first else (0, after)

    def shortest_gap(self) -> timedelta:
        return self.period

    def _nth(self, n: int) -> datetime:
        if self.wall_clock:
            return one_instant(self.anchor.astimezone(self.zone) + n * self.period, self.zone)
        return self.anchor + n * self.period

    def _count(self, until: datetime) -> int:
        n = max((until - self.anchor) // self.period, 0)
        if self.wall_clock:
            while self._nth(n + 1) <= until:
                n += 1
            while n and self._nth(n) > until:
                n -= 1
        return n


Rule = Once | Every | Cron
"""`next_after(t)` is the first occurrence later than t, if any. `between(a, b)` counts those in
(a, b] and gives the latest, or a if there is none. `shortest_gap()` is None for a one-shot."""


def parse(when: str, time_zone: str, anchor: datetime) -> Rule:
    """The rule for a `when` that was booked at `anchor`."""
    form = _read(when, time_zone)
    if not isinstance(form, _Relative):
        return form
    if form.repeats:
        return Every(form.length, form.whole_days, anchor, form.zone)
    return Once(anchor + form.length, form.zone)


@lru_cache(maxsize=4096)
def uses_anchor(when: str) -> bool:
    """False when the rule is the same whenever it was booked."""
    try:
        return isinstance(_read(when, "UTC"), _Relative)
    except WhenError:
        return False


def same_when(one: str, other: str) -> bool:
    """True when they differ only in spelling, as `daily` and `Every: 1d` do."""
    try:
        return one == other or _read(one, "UTC") == _read(other, "UTC")
    except WhenError:
        return False


def first_time(rule: Rule, now: datetime, floor: timedelta) -> datetime:
    """The first occurrence of a rule that is being booked, if it may be booked."""
    gap = rule.shortest_gap()
    if gap is not None and gap < floor:
        raise WhenError(
            f"a recurring schedule may fire at most every {spell(floor)}, "
            f"and this one's shortest gap is {spell(gap)}",
            "TOO_FREQUENT",
        )
    first = rule.next_after(now)
    if first is None:
        local = "" if rule.zone.key == "UTC" else f" ({now.astimezone(rule.zone):%F %T} there)"
        raise WhenError(
            f"that time is in the past in {rule.zone.key}; "
            f"the current time is {now:%Y-%m-%dT%H:%M:%SZ}{local}",
            "TIME_IN_PAST",
        )
    if first - now > HORIZON:
        raise WhenError(f"that time {_TOO_FAR}")
    return first


def spell(length: timedelta, *, days: bool = True) -> str:
    """A duration in words, such as "1 hour 30 minutes"."""
    parts = []
    units = {"day": _DAY, "hour": timedelta(hours=1), "minute": timedelta(minutes=1)}
    for name, unit in list(units.items())[0 if days else 1 :]:
        whole, length = divmod(length, unit)
        parts.append((str(whole), name))
    parts.append((f"{length.total_seconds():f}".rstrip("0").rstrip("."), "second"))
    words = [f"{n} {name}{'' if n == '1' else 's'}" for n, name in parts if n != "0"]
    return " ".join(words) or "0 seconds"


@dataclass(frozen=True)
class _Relative:
    """`in:` or `every:`, before it has an anchor."""

    length: timedelta
    whole_days: bool
    repeats: bool
    zone: ZoneInfo


@lru_cache(maxsize=4096)
def _read(when: str, time_zone: str) -> Once | Cron | _Relative:
    if len(when) > MAX_LENGTH:
        raise WhenError(f"when is too long: {len(when)} characters, and the most is {MAX_LENGTH}")
    text = " ".join(when.lower().split())
    if not text:
        raise WhenError(f"when is missing; {_FORMS}")
    zone = find_zone(time_zone)
    prefix, colon, rest = (part.strip() for part in text.partition(":"))
    if text in _PRESETS:
        return _Relative(*_duration(_PRESETS[text]), True, zone)
    if re.fullmatch(r"(every ?: ?)?(month|year|annual)(ly)?", text):
        raise WhenError(_NO_LENGTH)
    if colon and prefix == "every":
        length = f"1 {rest}" if rest in _PRESET_NOUNS else _PRESETS.get(rest, rest)
        return _Relative(*_duration(length), True, zone)
    if colon and prefix == "in":
        return _Relative(*_duration(rest), False, zone)
    if colon and prefix == "at":
        return Once(_instant(rest, zone if time_zone.strip() else None), zone)
    if colon and prefix == "cron":
        return parse_cron(rest, zone)
    if not colon and (text[0] == "@" or "*" in text or re.match(r"[0-9][0-9,/-]* [0-9]", text)):
        return parse_cron(text, zone)
    raise WhenError(f"{text!r} is not one of the forms of when; {_FORMS}")


def _duration(text: str) -> tuple[timedelta, bool]:
    """The length, and whether it was written as whole days or weeks."""
    if text.startswith("-"):
        raise WhenError(f"the duration {text!r} must be positive")
    if not text or _AMOUNT.sub("", text):
        raise WhenError(f"{text!r} is not a duration such as 10m, 1h30m or 2d")
    amounts = _AMOUNT.findall(text)
    for number, unit in amounts:
        if not unit:
            raise WhenError(f"{number} has no unit; add s, m, h, d or w, as in {number}m")
        if unit.startswith(("mo", "mm", "y")):
            raise WhenError(_NO_LENGTH)
        if unit not in _UNITS:
            raise WhenError(f"{unit!r} is not a unit of duration; use s, m, h, d or w")
    try:
        length: timedelta = durationpy.from_str("".join(n + _UNITS[unit] for n, unit in amounts))
    except durationpy.DurationError:
        length = timedelta.max
    if length > HORIZON:
        raise WhenError(f"{text!r} {_TOO_FAR}")
    if not length:
        raise WhenError(f"the duration {text!r} must be positive")
    return length, not length % _DAY and all(_UNITS[u] in "dw" for n, u in amounts if float(n))


def _instant(text: str, zone: ZoneInfo | None) -> datetime:
    found = _INSTANT.fullmatch(text)
    if not found:
        raise WhenError(f"{text!r} is not a date and time such as 2027-07-14T09:00:00Z")
    day, hour, rest, offset = found.groups("")
    offset = "Z" if offset in ("z", "utc") else offset.replace(" ", "")
    try:
        moment = datetime.fromisoformat(f"{day}T{hour:0>2}{rest}{offset}")
    except ValueError as error:
        raise WhenError(f"no such date or time as {text!r}: {error}") from None
    # Keeps zone arithmetic inside datetime's range. first_time refuses both ends.
    if not 1000 < moment.year < 9000:
        return datetime(1000 if moment.year <= 1000 else 9900, 1, 1, tzinfo=UTC)
    if offset:
        return moment.astimezone(UTC)
    if zone is None:
        raise WhenError(
            f"{text!r} has no offset and no time zone was given; add Z or an offset such as "
            "+01:00, or set time_zone"
        )
    return one_instant(moment, zone)
