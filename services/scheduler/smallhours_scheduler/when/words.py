"""A rule in plain English.

The words are made from the values that the rule fires on, never from its text, so `*/40` reads as
minutes 0 and 40. A shorter wording is used only where it says exactly the same.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import groupby, pairwise

from .cron import LAST, MONTHS, WEEKDAYS, Cron, Days
from .forms import Every, Once, Rule, spell

_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}


def describe(rule: Rule) -> str:
    if isinstance(rule, Once):
        words = f"Once, on {_moment(rule.time.astimezone(rule.zone))}"
    elif isinstance(rule, Every):
        words = _every(rule)
    else:
        words = _cron(rule)
    return f"{words} ({rule.zone.key})"


def _every(rule: Every) -> str:
    anchor = rule.anchor.astimezone(rule.zone)
    if not rule.wall_clock:
        length = spell(rule.period, days=False)
        length = length[2:] if length in ("1 hour", "1 minute", "1 second") else length
        return f"Every {length}, counted from {_moment(anchor)}"
    days, at = rule.period.days, f"at {_clock(anchor)}"
    weekday = WEEKDAYS[anchor.isoweekday() % 7]
    if days in (1, 7):
        return f"Every {'day' if days == 1 else weekday} {at}"
    period = f"{days} days" if days % 7 else f"{days // 7} weeks on {weekday}"
    return f"Every {period} {at}, counted from {_date(anchor)}"


def _clock(moment: datetime) -> str:
    return f"{moment:%H:%M:%S}".removesuffix(":00")


def _date(moment: datetime) -> str:
    weekday = WEEKDAYS[moment.isoweekday() % 7]
    return f"{weekday} {moment.day} {MONTHS[moment.month - 1]} {moment.year}"


def _moment(moment: datetime) -> str:
    repeated = moment.utcoffset() != moment.replace(fold=1 - moment.fold).utcoffset()
    side = f", {'after' if moment.fold else 'before'} the clocks go back" if repeated else ""
    return f"{_date(moment)} at {_clock(moment)}{side}"


@lru_cache(maxsize=4096)
def _cron(cron: Cron) -> str:
    months = _ranges(cron.days.months, lambda month: MONTHS[month - 1])
    in_months = "" if len(cron.days.months) == 12 else f", in {months}"
    return f"{_times(cron)}, {_days(cron.days)}{in_months}"


def _times(cron: Cron) -> str:
    times = [f"{second // 3600:02}:{second // 60 % 60:02}" for second in cron.seconds]
    if len(times) <= 6:
        return f"At {_join(times)}"
    gaps = {later - earlier for earlier, later in pairwise(cron.seconds)}
    if len(gaps) == 1 and (gap := gaps.pop()) <= 3600:
        length = spell(timedelta(seconds=gap)).removeprefix("1 ")
        whole_day = gap * len(times) == 86400
        if whole_day and cron.seconds[0] == 0:
            return f"Every {length}"
        return f"Every {length} from {times[0]} to {times[-1]}"
    if len(times) <= 12:
        return f"At {_join(times)}"
    minutes = f"minute{'s' if len(cron.minutes) > 1 else ''} {_ranges(cron.minutes, str)}"
    hours = f"hour{'s' if len(cron.hours) > 1 else ''} {_ranges(cron.hours, str)}"
    return f"At {minutes} of {'every hour' if len(cron.hours) == 24 else hours}"


def _days(days: Days) -> str:
    any_date, any_weekday = len(days.month_days - {LAST}) == 31, len(days.weekdays) == 7
    if (any_date and any_weekday) if days.both else (any_date or any_weekday):
        return "every day"
    dates = _runs(days.month_days - {LAST}, _ordinal) + ["last day"] * (LAST in days.month_days)
    by_date = f"the {_join(dates)} of the month"
    weekdays = _runs({day or 7 for day in days.weekdays}, lambda day: WEEKDAYS[day % 7])
    weekdays += [
        f"the {_NTH[n]} {WEEKDAYS[day]} of the month" for day, n in sorted(days.nth_weekdays)
    ]
    if not days.both:
        return f"on {by_date} and also on {_join(weekdays)}"
    if any_weekday or any_date:
        return f"on {by_date if any_weekday else _join(weekdays)}"
    return f"on {by_date}, but only when that is {_join(weekdays, 'or')}"


def _ordinal(day: int) -> str:
    return f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"


def _ranges(values: Iterable[int], name: Callable[[int], str]) -> str:
    return _join(_runs(values, name))


def _runs(values: Iterable[int], name: Callable[[int], str]) -> list[str]:
    """Names the values, with three or more in a row as "a through c"."""
    words = []
    for _, group in groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in group]
        words += [f"{run[0]} through {run[-1]}"] if len(run) > 2 else run
    return words


def _join(words: Sequence[str], last: str = "and") -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {last} {words[-1]}"
