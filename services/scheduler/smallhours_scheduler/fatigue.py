"""What a run's outcome does to its schedule, and what its owner is told."""

from datetime import datetime

from smallhours.runner.v1 import runs_pb2
from smallhours.runner.v1.handoff_pb2 import Notice, Outcome
from smallhours.type.v1 import cause_pb2
from smallhours_scheduler import clock, wording
from smallhours_scheduler.stored import ACTIVE, DISABLED, Stored
from smallhours_scheduler.when import WhenError

LIMIT = 10
FAILURES = (runs_pb2.RUN_STATE_FAILED, runs_pb2.RUN_STATE_INTERRUPTED)
# These start or end a streak, so they are counted in firing order.
ORDERED = (runs_pb2.RUN_STATE_SUCCEEDED, *FAILURES)
# No later run could work either.
FATAL = ("AGENT_NOT_FOUND", "USER_DISABLED", "NOT_A_MEMBER")
_UNSTARTED = (runs_pb2.RUN_STATE_MISSED, runs_pb2.RUN_STATE_SKIPPED)


def count(
    schedule: Stored, outcome: Outcome, due: datetime, now: datetime, *, triggered: bool
) -> tuple[Stored, Notice | None]:
    """Gives back the same object when nothing changes, as after most successes."""
    unaffordable = outcome.state == runs_pb2.RUN_STATE_OVER_BUDGET and not outcome.cost_micros
    if not triggered and (unaffordable or not outcome.start_micros):
        schedule = schedule._replace(run_count=max(schedule.run_count - 1, 0))
    if due < schedule.resume_time:
        return schedule, None
    if outcome.state == runs_pb2.RUN_STATE_SUCCEEDED:
        return (schedule._replace(failure_count=0) if schedule.failure_count else schedule), None
    if outcome.reason in FATAL and schedule.state == ACTIVE and due >= schedule.update_time:
        cause = outcome.cause or cause_pb2.CAUSE_OWNER
        off = schedule.in_state(DISABLED, now, outcome.reason, outcome.detail, cause)
        return off, wording.cannot_run(off, outcome.run_id)
    last = not triggered and schedule.state == ACTIVE and schedule.spent
    if outcome.state in FAILURES:
        return _fail(schedule, outcome, now, last=last)
    if outcome.state == runs_pb2.RUN_STATE_OVER_BUDGET:
        return _over_budget(schedule, outcome, due)
    if outcome.state in _UNSTARTED and last and not schedule.recurring:
        return schedule, wording.missed(schedule, outcome.run_id, outcome.reason, outcome.detail)
    return schedule, None


def _fail(
    schedule: Stored, outcome: Outcome, now: datetime, *, last: bool
) -> tuple[Stored, Notice | None]:
    schedule = schedule._replace(failure_count=schedule.failure_count + 1)
    if schedule.failure_count >= LIMIT and schedule.state == ACTIVE:
        detail = f"It failed {LIMIT} times in a row. The last time: {outcome.detail}"
        cause = outcome.cause or cause_pb2.CAUSE_PLATFORM
        off = schedule.in_state(DISABLED, now, "FATIGUE", detail, cause)
        return off, wording.fatigued(off, outcome)
    if schedule.failure_count == 1 or (last and not schedule.recurring):
        return schedule, wording.failed(schedule, outcome, LIMIT)
    return schedule, None


def _over_budget(schedule: Stored, outcome: Outcome, due: datetime) -> tuple[Stored, Notice | None]:
    try:
        period = clock.budget_period_start(schedule.budget_period, schedule.time_zone, due)
    except WhenError:
        return schedule, None  # Its next claim switches it off, and says why.
    if not schedule.budget_micros or schedule.over_budget_time == period:
        return schedule, None
    return schedule._replace(over_budget_time=period), wording.over_budget(schedule, outcome.run_id)
