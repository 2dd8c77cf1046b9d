import json
import random
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from pathlib import Path

import pytest
from cronsim import CronSim, CronSimError

from smallhours_scheduler.when import WhenError, describe, find_zone, first_time, parse

CASES = json.loads(Path(__file__).with_name("when.json").read_text())
FLOOR = timedelta(minutes=15)
NOW = datetime(2027, 3, 12, 14, tzinfo=UTC)
ZONES = [
    *("America/New_York", "America/Santiago", "America/Havana", "America/St_Johns"),
    *("America/Nuuk", "Europe/Berlin", "Europe/Dublin", "Atlantic/Azores", "Africa/Cairo"),
    *("Asia/Beirut", "Asia/Jerusalem", "Australia/Adelaide", "Australia/Lord_Howe"),
    *("Pacific/Auckland", "Pacific/Chatham", "Antarctica/Troll"),
]


def occurrences(rule, after):
    while after := rule.next_after(after):
        yield after


def book(when, zone="", now=NOW):
    rule = parse(when, zone, now)
    first_time(rule, now, FLOOR)
    return rule


def clock_changes(zone):
    hours = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(365 * 24)]
    offsets = [hour.astimezone(zone).utcoffset() for hour in hours]
    return [hour for hour, (a, b) in zip(hours[1:], pairwise(offsets), strict=True) if a != b]


def random_field(rng, low, high, star):
    def term():
        a, b = sorted((rng.randint(low, high), rng.randint(low, high)))
        return rng.choice([f"{a}", f"{a}", f"{a}-{b}", f"{a}-{b}/{rng.randint(1, 5)}"])

    if rng.random() < star:
        return rng.choice(["*", "*", f"*/{rng.randint(2, high)}"])
    return ",".join(term() for _ in range(rng.randint(1, 3)))


def random_cron(rng):
    day, weekday = random_field(rng, 1, 31, 0.7), random_field(rng, 0, 7, 0.7)
    special = [f"{rng.randint(0, 7)}#{rng.randint(1, 5)}", f"{rng.randint(0, 7)}L"]
    fields = [
        random_field(rng, 0, 59, 0.3),
        random_field(rng, 0, rng.choice([3, 23]), 0.3),
        rng.choice([day] * 8 + ["L", f"{day},L"]),
        random_field(rng, 1, 12, 0.9),
        rng.choice([weekday] * 12 + special + [f"{weekday},{special[0]}"]),
    ]
    return " ".join(fields)


@pytest.mark.parametrize("case", CASES["accepted"], ids=lambda case: case["why"])
def test_an_accepted_case_gives_its_times(case):
    now = datetime.fromisoformat(case["after_time"])
    rule = book(case["when"], case["time_zone"], now)
    times = [datetime.fromisoformat(time) for time in case["times"]]
    assert list(islice(occurrences(rule, now), max(len(times), 2))) == times
    assert rule.between(now, times[-1]) == (len(times), times[-1])


@pytest.mark.parametrize("case", CASES["refused"], ids=lambda case: case["when"])
def test_a_refused_case_is_refused(case):
    with pytest.raises(WhenError):
        book(case["when"], case["time_zone"], datetime.fromisoformat(case["after_time"]))


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("45,55 8 * * *", "at most every 15 minutes.*10 minutes"),
        ("5,55 0,23 31,1 * *", "shortest gap is 10 minutes"),
        ("0 9 * * * 2027", "five fields"),
        ("*/90 * * * *", "every:90m"),
        ("0 */25 * * *", "larger than its field"),
        ("*/0 * * * *", "positive"),
        ("H 9 * * *", "not a minute"),
        ("٣ 9 * * *", "not a minute"),
        ("0, 9 * * *", "five fields"),
        ("0 9 ? * 1", r"not a day of the month: use \* for any"),
        ("monthly", "months and years"),
        ("every:month", "months and years"),
        ("0 9 * ju *", "not a month"),
        ("0 9 15W * *", "not a day of the month"),
        ("0 9 0 * *", "not a day of the month"),
        ("0 9 * 13 *", "not a month"),
        ("0 9 * * 8", "not a day of the week"),
        ("0 9 * * L", "not a day of the week"),
        ("0 9 * * 1#6", "1 to 5"),
        ("0 22-2 * * *", "backwards"),
        ("0 0 31 4,6 *", "never occurs"),
        ("0 0 */31 * 1#5", "never occurs"),
        ("at:2027-03-12T14:00:00Z", "current time is 2027-03-12T14:00:00Z"),
        ("at:0001-01-01T00:00:00+14:00", "past"),
        ("at:9999-12-31T23:59:59-12:00", "too far"),
        ("at:2027-07-14", "date and time"),
        ("at:2027-07-14T25:00Z", "no such date"),
        ("in:1h30", "no unit"),
        ("in:1 0m", "no unit"),
        ("in:1mm", "months and years"),
        ("every:1y", "months and years"),
        ("in:1e9s", "not a unit"),
        ("in:nan", "not a duration"),
        ("in:", "not a duration"),
        ("in:" + "9" * 190 + "w", "too far"),
        ("1," * 100_000 + "1 * * * *", "too long"),
        ("fortnightly", "not one of the forms"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_its_cause(when, cause):
    with pytest.raises(WhenError, match=cause):
        book(when)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("0, 30\t9 * * MON - fri\n", "0,30 9 * * 1-5"),
        ("0\xa09 * * sat-sun", "0 9 * * 0,6"),
        ("0 9 * january friday", "0 9 * 1 5"),
        ("0 9 * * L5", "0 9 * * 5L"),
        ("Cron : @Weekly", "0 0 * * 0"),
        ("EVERY : 2 Hours", "every:2h"),
        ("every:1w1d", "every:8d"),
        ("AT: 2027-07-14 t 9:00 z", "at:2027-07-14T09:00:00Z"),
    ],
)
def test_case_and_stray_spaces_do_not_matter(typed, clean):
    typed, clean = book(typed, " europe/BERLIN "), book(clean, "Europe/Berlin")
    assert list(islice(occurrences(typed, NOW), 9)) == list(islice(occurrences(clean, NOW), 9))
    assert describe(typed) == describe(clean)


def test_close_times_on_days_that_never_touch_are_above_the_floor():
    assert book("5,55 0,23 * * 1").shortest_gap() == timedelta(minutes=50)
    assert book("0 9 29 2 *").shortest_gap() == timedelta(days=1461)


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ("0 9 * * 1-5", "At 09:00, on Monday through Friday"),
        ("*/15 * * * *", "Every 15 minutes, every day"),
        ("*/30 9-17 * * 6,0", "Every 30 minutes from 09:00 to 17:30, on Saturday and Sunday"),
        ("*/40 * * * *", "At minutes 0 and 40 of every hour, every day"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00, every day"),
        ("0 9 13 * 5", "At 09:00, on the 13th of the month and also on Friday"),
        ("0 9 1-31 * 5", "At 09:00, every day"),
        (
            "0 9 */10 * 1,2",
            "At 09:00, on the 1st, 11th, 21st and 31st of the month, "
            "but only when that is Monday or Tuesday",
        ),
        ("0 9 L 1-3 *", "At 09:00, on the last day of the month, in January through March"),
        ("0 9 * * 1#1", "At 09:00, on the first Monday of the month"),
        ("daily", "Every day at 09:00"),
        ("every:2w", "Every 2 weeks on Friday at 09:00, counted from Friday 12 March 2027"),
        ("every:24h", "Every 24 hours, counted from Friday 12 March 2027 at 09:00"),
        ("in:90s", "Once, on Friday 12 March 2027 at 09:01:30"),
        (
            "at:2027-11-07T06:30Z",
            "Once, on Sunday 7 November 2027 at 01:30, after the clocks go back",
        ),
    ],
)
def test_a_description_says_what_fires_and_names_the_zone(when, words):
    assert describe(book(when, "America/New_York")) == f"{words} (America/New_York)"


@pytest.mark.parametrize("name", ZONES)
def test_cron_agrees_with_cronsim_around_clock_changes(name):
    rng, zone = random.Random(name), find_zone(name)
    changes, agreed = clock_changes(zone), 0
    for _ in range(150):
        text = random_cron(rng)
        now = rng.choice(changes) + timedelta(seconds=rng.randint(-3 * 3600, 3600))
        try:
            # cronsim gives a fixed time twice when two fall in one gap, and can look backwards
            # from inside a repeated hour.
            theirs = {t.astimezone(UTC) for t in islice(CronSim(text, now.astimezone(zone)), 70)}
        except CronSimError:
            theirs = set()
        theirs = sorted(time for time in theirs if time > now)[:8]
        if not theirs:
            with pytest.raises(WhenError, match="never occurs"):
                parse(text, name, now)
            continue
        rule = parse(text, name, now)
        ours = list(islice(occurrences(rule, now), len(theirs)))
        assert all(a < b for a, b in pairwise([now, *ours])), (text, now)
        assert rule.between(now, ours[-1]) == (len(ours), ours[-1]), (text, now)
        assert describe(rule).endswith(f"({name})")
        if ours == theirs:
            agreed += 1
        else:
            assert not rule.fixed, (text, now)
            assert ours == by_the_wall_clock(text, zone, now, ours[-1]), (text, now)
    assert agreed > 135


def by_the_wall_clock(text, zone, after, until):
    """The referee where cronsim, which steps by whole hours, passes over an occurrence."""
    start, end = (time.astimezone(zone).replace(tzinfo=None) for time in (after, until))
    margin = timedelta(hours=3)
    walls = takewhile(lambda wall: wall < end + margin, CronSim(text, start - margin))
    instants = {
        instant
        for wall in walls
        for instant in (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if instant.astimezone(zone).replace(tzinfo=None) == wall
    }
    return sorted(instant for instant in instants if after < instant <= until)


@pytest.mark.parametrize("when", ["*/15 * * * *", "0 0,23 * * *", "daily", "every:97m"])
@pytest.mark.parametrize("zone", ["America/Nuuk", "Australia/Lord_Howe"])
def test_counting_a_year_agrees_with_stepping_through_it(when, zone):
    rule = parse(when, zone, NOW)
    count, latest = rule.between(NOW, NOW + timedelta(days=365))
    stepped = list(islice(occurrences(rule, NOW), count + 1))
    assert stepped[-2] == latest <= NOW + timedelta(days=365) < stepped[-1]


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("every:day", "daily"),
        ("Every: Hour", "every:1h"),
        ("every:week", "every:1w"),
        ("0 9 * sept tues,thurs", "0 9 * 9 2,4"),
    ],
)
def test_a_spelling_with_one_meaning_is_read(typed, plain):
    assert describe(book(typed)) == describe(book(plain))


def test_a_time_that_the_clocks_skip_every_year_is_refused():
    second_sunday_of_march = "*/30 2 8-14 3 */7"
    with pytest.raises(WhenError, match="America/New_York skip that time"):
        parse(second_sunday_of_march, "America/New_York", NOW)
    in_berlin = book(second_sunday_of_march, "Europe/Berlin")
    assert in_berlin.next_after(NOW) == datetime(2027, 3, 14, 1, tzinfo=UTC)
