"""A schedule as its table holds it, and the changes of state that it can go through."""

from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

from smallhours.scheduler.v1 import schedule_pb2
from smallhours.type.v1 import cause_pb2
from smallhours_scheduler.when import Rule, parse

ACTIVE = schedule_pb2.SCHEDULE_STATE_ACTIVE
PAUSED = schedule_pb2.SCHEDULE_STATE_PAUSED
DISABLED = schedule_pb2.SCHEDULE_STATE_DISABLED
FINISHED = schedule_pb2.SCHEDULE_STATE_FINISHED
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

State: TypeAlias = schedule_pb2.ScheduleState.ValueType
Cause: TypeAlias = cause_pb2.Cause.ValueType


class Stored(NamedTuple):
    """The columns are explained in the migration."""

    id: str = ""
    user_id: str = ""
    set_name: str = ""
    name: str = ""
    prompt: str = ""
    when: str = ""
    time_zone: str = ""
    agent_id: str = ""
    channel_id: str = ""
    approved_tools: list[str] = []  # noqa: RUF012 (never changed in place)
    read_only: bool = False
    labels: str = "{}"
    grace_seconds: int = 0
    time_limit_seconds: int = 0
    max_runs: int = 0
    budget_micros: int = 0
    budget_period: schedule_pb2.BudgetPeriod.ValueType = schedule_pb2.BUDGET_PERIOD_UNSPECIFIED
    end_time: datetime | None = None
    omit_history: bool = False
    recurring: bool = False
    anchor_time: datetime = EPOCH
    next_run_time: datetime | None = None
    state: State = ACTIVE
    state_reason: str = ""
    state_detail: str = ""
    state_cause: Cause = cause_pb2.CAUSE_UNSPECIFIED
    state_time: datetime = EPOCH
    resume_time: datetime = EPOCH
    failure_count: int = 0
    run_count: int = 0
    over_budget_time: datetime | None = None
    version: int = 1
    create_time: datetime = EPOCH
    update_time: datetime = EPOCH

    def rule(self) -> Rule:
        return parse(self.when, self.time_zone, self.anchor_time)

    @property
    def out_of_runs(self) -> bool:
        return 0 < self.max_runs <= self.run_count

    @property
    def spent(self) -> bool:
        """True when the clock will give no further run."""
        return self.next_run_time is None or self.out_of_runs

    def in_state(
        self,
        state: State,
        now: datetime,
        reason: str = "",
        detail: str = "",
        cause: Cause = cause_pb2.CAUSE_UNSPECIFIED,
        next_run_time: datetime | None = None,
    ) -> "Stored":
        return self._replace(
            state=state,
            state_reason=reason,
            state_detail=detail,
            state_cause=cause,
            state_time=now,
            next_run_time=next_run_time,
            version=self.version + 1,
        )

    def switched_on(self, next_run_time: datetime, now: datetime) -> "Stored":
        active = self.in_state(ACTIVE, now, next_run_time=next_run_time)
        return active._replace(failure_count=0, resume_time=now)

    def finished(self, now: datetime, *, cut_short: bool = False) -> "Stored":
        if self.out_of_runs:
            return self.in_state(FINISHED, now, "MAX_RUNS", "It has made all of its runs.")
        if self.recurring or cut_short:
            return self.in_state(FINISHED, now, "END_TIME", "It has no time left before its end.")
        return self.in_state(FINISHED, now, "ONE_SHOT", "Its one time has passed.")
