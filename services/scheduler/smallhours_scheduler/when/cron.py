"""Five-field cron as Debian's cron reads it, plus `L` and `#`.

croniter finds the days of a month that a term names. Its traps are closed by what it is not
shown: ranges and steps arrive as single values (it reads `9-9` as every hour and accepts `R` and
`*/90`), the two day fields arrive apart (Debian joins them by its own rule), and it never sees a
zone (it fires twice in a repeated hour).
"""

import calendar
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

from croniter import croniter

from .errors import WhenError
from .zones import every_instant, one_instant

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
LAST = 99
"""Stands for `L`: the last day of a month, or its last Friday."""

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# In 28 years every month begins on every weekday, in leap years and in common ones.
_CYCLE = range(2001, 2030)
_MONTH_OF_SHAPE = {calendar.monthrange(y, m): (y, m) for y in _CYCLE for m in range(1, 13)}
_DAY = timedelta(days=1)
# By then every zone is down to the one rule that it repeats each year.
_LASTING_RULES = range(2201, 2230)


@dataclass(frozen=True)
class _Field:
    noun: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def value(self, text: str) -> int:
        for number, name in enumerate(self.names, self.low):
            if len(text) >= 3 and name.lower().startswith(text):
                return number
        if text.isascii() and text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        if text == "?":
            raise WhenError(f"'?' is not {self.noun}: use * for any")
        names = f" or a name such as {self.names[1][:3].lower()}" if self.names else ""
        raise WhenError(f"{text!r} is not {self.noun}: use {self.low} to {self.high}{names}")

    def values(self, term: str) -> range:
        span, stepped, step = term.partition("/")
        first, ranged, last = span.partition("-")
        if span == "*":
            low, high = self.low, self.high
        else:
            low = self.value(first)
            high = self.value(last) if ranged else self.high if stepped else low
        if self is _WEEKDAY and high == 0 < low:
            high = 7  # sat-sun
        if high < low:
            raise WhenError(f"the range {span!r} runs backwards; write it as two ranges")
        return range(low, high + 1, self._step(step) if stepped else 1)

    def _step(self, text: str) -> int:
        if not (text.isascii() and text.isdigit() and int(text) > 0):
            raise WhenError(f"the step {text!r} is not a positive whole number")
        if int(text) > (len(self.names) or self.high - self.low + 1):
            raise WhenError(
                f"the step {text} is larger than its field ({self.noun}, {self.low} to "
                f"{self.high}); for a fixed interval use every:, as in every:90m"
            )
        return int(text)

    def read(self, terms: list[str]) -> set[int]:
        return {value for term in terms for value in self.values(term)}


_MINUTE = _Field("a minute", 0, 59)
_HOUR = _Field("an hour", 0, 23)
_MONTH_DAY = _Field("a day of the month", 1, 31)
_MONTH = _Field("a month", 1, 12, MONTHS)
_WEEKDAY = _Field("a day of the week", 0, 7, WEEKDAYS)


@dataclass(frozen=True)
class Days:
    """The last three fields: which dates fire."""

    month_days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]
    nth_weekdays: frozenset[tuple[int, int]]  # (weekday, which one of the month)
    both: bool  # A date must match both day fields if one begins with `*`, else either.

    def starting(self, start: date) -> Iterator[date]:
        year, month = start.year, start.month
        while True:
            if month in self.months:
                for number in _days_of_month(self, calendar.monthrange(year, month)):
                    if (day := date(year, month, number)) >= start:
                        yield day
            year, month = (year, month + 1) if month < 12 else (year + 1, 1)


@lru_cache(maxsize=8192)
def _days_of_month(days: Days, shape: tuple[int, int]) -> tuple[int, ...]:
    """A month's shape, its first weekday and its length, is all that decides which days match."""
    dates = [f"{'l' if day == LAST else day} * *" for day in days.month_days]
    weekdays = [f"* * {day}" for day in days.weekdays]
    weekdays += [f"* * l{day}" if n == LAST else f"* * {day}#{n}" for day, n in days.nth_weekdays]
    by_date = {day for term in dates for day in _walk(term, (0, shape[1]))}
    by_weekday = {day for term in weekdays for day in _walk(term, shape)}
    return tuple(sorted(by_date & by_weekday if days.both else by_date | by_weekday))


@cache  # There are 81 terms and 28 shapes.
def _walk(term: str, shape: tuple[int, int]) -> tuple[int, ...]:
    start = datetime(*_MONTH_OF_SHAPE[shape], 1, tzinfo=UTC)
    noons, end = croniter(f"0 12 {term}", start), start + shape[1] * _DAY
    found = []
    while (noon := noons.get_next(datetime)) < end:
        found.append(noon.day)
    return tuple(found)


@lru_cache(maxsize=1024)
def _fewest_days_apart(days: Days) -> int:
    fewest, previous = len(_CYCLE) * 366, None
    for day in days.starting(date(_CYCLE.start, 1, 1)):
        if previous:
            fewest = min(fewest, (day - previous).days)
            if fewest == 1 or day.year >= _CYCLE.stop:
                break
        previous = day
    return fewest


@dataclass(frozen=True, eq=False)
class Cron:
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    fixed: bool  # Neither minute nor hour begins with `*`, so a clock change moves it.
    zone: ZoneInfo
    seconds: Sequence[int]  # Each time of day, counted from midnight.

    def next_after(self, after: datetime) -> datetime:
        moment = after.timestamp()
        for base, offsets in self._days_from(after):
            index = bisect_right(offsets, moment - base)
            if index < len(offsets):
                return datetime.fromtimestamp(base + offsets[index], UTC)
        raise AssertionError("parse_cron refuses an expression that never occurs")

    def between(self, after: datetime, until: datetime) -> tuple[int, datetime]:
        count, latest, end = 0, after.timestamp(), until.timestamp()
        for base, offsets in self._days_from(after):
            first, past = bisect_right(offsets, latest - base), bisect_right(offsets, end - base)
            if first < past:
                count, latest = count + past - first, base + offsets[past - 1]
            if past < len(offsets):
                break
        return count, datetime.fromtimestamp(latest, UTC) if count else after

    def shortest_gap(self) -> timedelta:
        """On the wall clock, so that it depends neither on the zone nor on the time of asking."""
        overnight = _fewest_days_apart(self.days) * 86400 - self.seconds[-1] + self.seconds[0]
        return timedelta(seconds=min([overnight, *(b - a for a, b in pairwise(self.seconds))]))

    def always_skipped(self) -> bool:
        """True when its only times are those that the clocks jump over, year after year."""
        days = self.days.starting(date(_LASTING_RULES.start, 1, 1))
        cycle = takewhile(lambda day: day.year in _LASTING_RULES, days)
        return not self.fixed and not any(self._on(day)[1] for day in cycle)

    def _days_from(self, start: datetime) -> Iterator[tuple[float, Sequence[float]]]:
        return map(self._on, self.days.starting(start.astimezone(self.zone).date() - _DAY))

    def _on(self, day: date) -> tuple[float, Sequence[float]]:
        """The day's occurrences, as a Unix time and the sorted seconds to add to it."""
        midnight = datetime.combine(day, time(), self.zone)
        night = datetime.combine(day, time(23, 59, 59, fold=1), self.zone)
        if midnight.utcoffset() == night.utcoffset():
            return midnight.timestamp(), self.seconds
        return 0, self._across_clock_change(day)

    def _across_clock_change(self, day: date) -> list[float]:
        walls = [datetime.combine(day, time(h, m)) for h in self.hours for m in self.minutes]
        if self.fixed:
            instants = {one_instant(wall, self.zone) for wall in walls}
        else:
            instants = {instant for wall in walls for instant in every_instant(wall, self.zone)}
        return sorted(instant.timestamp() for instant in instants)


@lru_cache(maxsize=4096)
def parse_cron(text: str, zone: ZoneInfo) -> Cron:
    """Read an expression that is already in lower case, with single spaces."""
    if text.startswith("@") and text not in _ALIASES:
        raise WhenError(f"{text!r} is not a time; use one of {', '.join(_ALIASES)}")
    fields = re.sub(r" ?([,/#-]) ?", r"\1", _ALIASES.get(text, text)).split()
    if len(fields) != 5:
        raise WhenError(
            f"a cron expression has five fields (minute, hour, day of month, month, day of week); "
            f"{text!r} has {len(fields)}"
        )
    minutes = tuple(sorted(_MINUTE.read(fields[0].split(","))))
    hours = tuple(sorted(_HOUR.read(fields[1].split(","))))
    fixed = not fields[0].startswith("*") and not fields[1].startswith("*")
    seconds = array("i", (hour * 3600 + minute * 60 for hour in hours for minute in minutes))
    cron = Cron(minutes, hours, _parse_days(*fields[2:]), fixed, zone, seconds)
    if cron.always_skipped():
        raise WhenError(f"it never occurs: the clocks in {zone.key} skip that time every year")
    return cron


@lru_cache(maxsize=1024)
def _parse_days(month_day: str, month: str, weekday: str) -> Days:
    dates, weekdays = month_day.split(","), weekday.split(",")
    nth = {term: found for term in weekdays if (found := _nth_weekday(term))}
    last_day = {LAST} if "l" in dates else set()
    days = Days(
        frozenset(_MONTH_DAY.read([term for term in dates if term != "l"]) | last_day),
        frozenset(_MONTH.read(month.split(","))),
        frozenset(day % 7 for day in _WEEKDAY.read([t for t in weekdays if t not in nth])),
        frozenset(nth.values()),
        both=month_day.startswith("*") or weekday.startswith("*"),
    )
    shapes = (calendar.monthrange(year, month) for year in _CYCLE for month in days.months)
    if not any(_days_of_month(days, shape) for shape in shapes):
        raise WhenError(f"it never occurs: no date matches '{month_day} {month} {weekday}'")
    return days


def _nth_weekday(term: str) -> tuple[int, int] | None:
    """`1#2` is the second Monday; `5L` and `L5` are the last Friday."""
    day, marked, nth = term.partition("#")
    if marked:
        if nth not in ("1", "2", "3", "4", "5"):
            raise WhenError(f"in {term!r} the number after # must be 1 to 5")
        return _WEEKDAY.value(day) % 7, int(nth)
    if last := re.fullmatch(r"l(\w+)|(\w+)l", term):
        return _WEEKDAY.value(last[1] or last[2]) % 7, LAST
    return None
