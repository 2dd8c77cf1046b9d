import random
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from smallhours.runner.v1 import runs_pb2 as runs
from smallhours.runner.v1.handoff_pb2 import Outcome
from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours_scheduler import clock, fatigue
from smallhours_scheduler.stored import ACTIVE, DISABLED, PAUSED, Stored

FLOOR = timedelta(minutes=15)
START = datetime(2027, 1, 1, 0, 1, tzinfo=UTC)
FAILED, SUCCEEDED = runs.RUN_STATE_FAILED, runs.RUN_STATE_SUCCEEDED
NEUTRAL = [
    runs.RUN_STATE_SKIPPED,
    runs.RUN_STATE_MISSED,
    runs.RUN_STATE_CANCELLED,
    runs.RUN_STATE_OVER_BUDGET,
]


def booked(when, zone="UTC", **fields):
    return clock.booked(Stored(when=when, time_zone=zone, **fields), START, FLOOR)


def advance(schedule, now):
    return clock.advance(
        schedule.rule(), schedule.next_run_time, now, schedule.grace_seconds, schedule.end_time
    )


def count(schedule, state, due=START):
    outcome = Outcome(state=state, start_micros=1, detail="It broke")
    return fatigue.count(schedule, outcome, due, due, triggered=False)


def january(day, hour, minute):
    return datetime(2027, 1, day, hour, minute, tzinfo=UTC)


def test_a_month_without_a_sweep_is_one_missed_firing_and_at_most_one_run():
    schedule, first = booked("*/15 * * * *"), january(1, 0, 15)
    assert advance(schedule, january(31, 0, 12)) == ((first, 2880), None, january(31, 0, 15))
    assert advance(schedule, january(31, 0, 7)) == (
        (first, 2879),
        (january(31, 0, 0), january(31, 0, 10)),
        january(31, 0, 15),
    )


def test_a_run_must_start_before_the_next_occurrence_whatever_its_grace():
    schedule = booked("*/15 * * * *", grace_seconds=3600)
    assert advance(schedule, january(1, 0, 16)).run == (january(1, 0, 15), january(1, 0, 30))


def test_nothing_after_the_end_time_is_run_or_counted():
    schedule = booked("0 * * * *", end_time=january(1, 3, 0))
    assert advance(schedule, january(9, 0, 0)) == ((january(1, 1, 0), 3), None, None)


@pytest.mark.parametrize(
    ("when", "minutes"),
    [("*/15 * * * *", 10), ("hourly", 15), ("0 9 * * 1-5", 360), ("weekly", 1440), ("in:1s", 60)],
)
def test_the_default_grace_is_a_quarter_of_the_shortest_gap_within_bounds(when, minutes):
    assert clock.grace(booked(when).rule(), 0) == timedelta(minutes=minutes)


def test_a_budget_period_begins_at_midnight_in_the_zone_even_if_that_is_skipped():
    noon = datetime(2027, 9, 5, 15, tzinfo=UTC)
    day = clock.budget_period_start(pb.BUDGET_PERIOD_DAY, "America/Santiago", noon)
    month = clock.budget_period_start(pb.BUDGET_PERIOD_MONTH, "Asia/Tokyo", noon)
    assert day == datetime(2027, 9, 5, 4, tzinfo=UTC)
    assert month == datetime(2027, 8, 31, 15, tzinfo=UTC)


def test_firing_ids_are_uuids_that_sort_by_due_time_and_differ_by_schedule():
    ids = [clock.firing_id("a", clock.micros(START) + n) for n in range(0, 5000, 7)]
    assert ids == sorted(set(ids))
    assert {UUID(id).version for id in ids} == {7}
    assert clock.firing_id("a", 5) == clock.firing_id("a", 5) != clock.firing_id("b", 5)


def test_the_first_failure_and_the_tenth_speak_and_neutral_outcomes_count_neither_way():
    schedule, said = booked("hourly"), []
    for state in [FAILED] * 9 + [SUCCEEDED] + [runs.RUN_STATE_INTERRUPTED, *NEUTRAL, FAILED] * 5:
        assert schedule.state == ACTIVE
        schedule, notice = count(schedule, state)
        said += [notice.kind] if notice else []
    assert said == ["SCHEDULE_FAILING", "SCHEDULE_FAILING", "SCHEDULE_DISABLED"]
    assert (schedule.state, schedule.next_run_time) == (DISABLED, None)


def test_a_failure_from_before_the_last_resume_does_not_count():
    resumed = clock.resumed(booked("hourly"), january(2, 0, 0), FLOOR)
    assert count(resumed, FAILED, january(1, 23, 0)) == (resumed, None)


def test_a_spent_budget_is_announced_once_a_period():
    schedule = booked("hourly", budget_micros=1_500_000, budget_period=pb.BUDGET_PERIOD_DAY)
    said = []
    for hours in range(30):
        schedule, notice = count(schedule, NEUTRAL[-1], START + timedelta(hours=hours))
        said += [hours] if notice and "$1.50 a day" in notice.text else []
    assert said == [0, 24]


WHENS = ["*/15 * * * *", "30 2 * * *", "0 1-3 * * 1-5", "every:90m", "daily", "0 * * * *"]


@pytest.mark.parametrize("seed", range(6))
def test_a_year_of_outages_failures_edits_and_pauses_accounts_for_every_occurrence_once(seed):
    rng, now = random.Random(seed), START
    schedule = booked(rng.choice(WHENS), "America/New_York")
    # The witness steps through occurrences one by one, and shares no state with the schedule.
    witness, seen_until, owed = schedule.rule(), now, []
    records, happened, streak, failing = [], set(), 0, False

    def change(after, event):
        nonlocal schedule
        if missed := clock.abandoned(schedule, after, now):
            records.append(missed)
            happened.add("abandoned")
        schedule = after
        happened.add(event)

    while now < START + timedelta(days=365):
        outage = rng.random() < 0.004
        now += timedelta(seconds=rng.uniform(0, 20 * 86400 if outage else 1800))
        while witness and (occurrence := witness.next_after(seen_until)) <= now:
            owed.append(seen_until := occurrence)
        failing ^= rng.random() < (0.02 if failing else 0.01)
        dice = rng.random()
        if schedule.state != ACTIVE:
            if dice < 0.05:
                change(clock.resumed(schedule, now, FLOOR), "resumed")
                witness, seen_until, streak = schedule.rule(), now, 0
        elif dice < 0.003:
            change(schedule.in_state(PAUSED, now), "paused")
            witness = None
        elif dice < 0.01:
            new = schedule._replace(when=rng.choice(WHENS))
            change(clock.edited(schedule, new, now, FLOOR, rebook=True), "rebooked")
            witness, seen_until = schedule.rule(), now
        elif dice < 0.02:
            new = schedule._replace(grace_seconds=rng.choice([0, 60, 7200]))
            change(clock.edited(schedule, new, now, FLOOR, rebook=False), "edited")
        elif schedule.next_run_time <= now:
            missed, run, following = advance(schedule, now)
            assert following > now
            schedule = schedule._replace(next_run_time=following)
            records += [missed] if missed else []
            if run:
                assert run[0] == owed[-1] <= now <= run[1]
                records.append((run[0], 1))
                state = FAILED if failing else rng.choice([SUCCEEDED, SUCCEEDED, *NEUTRAL])
                streak = streak + 1 if failing else 0 if state == SUCCEEDED else streak
                after, notice = count(schedule, state, run[0])
                assert bool(notice) == (failing and streak in (1, 10))
                assert (after.state == DISABLED) == (streak == 10)
                change(after, "fatigued" if streak == 10 else "ran")
                witness = None if streak == 10 else witness
    change(schedule.in_state(PAUSED, now), "paused")

    position = 0
    for first, occurrences in records:
        assert owed[position] == first
        position += occurrences
    assert position == len(owed) > 1000
    assert happened >= {"ran", "fatigued", "paused", "resumed", "rebooked", "edited", "abandoned"}
