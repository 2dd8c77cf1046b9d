"""The ways in which a run ends that are not its agent's doing, each with its words."""

from smallhours.grants.v1 import grants_pb2
from smallhours.runner.v1 import runs_pb2
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER, CAUSE_PLATFORM, CAUSE_PROVIDER
from smallhours_runner.turn import Result, failure


def cancelled(reason: str, detail: str) -> Result:
    return Result(runs_pb2.RUN_STATE_CANCELLED, reason=reason, detail=detail)


def agent_not_found(agent_id: str) -> Result:
    detail = f"The agent {agent_id!r} no longer exists. Choose another agent."
    return failure("AGENT_NOT_FOUND", detail, CAUSE_OWNER)


def time_limit(seconds: float) -> Result:
    detail = f"It reached its time limit of {seconds:,.0f} s. Ask for less, or raise the limit."
    return failure("TIME_LIMIT", detail, CAUSE_OWNER)


TOO_LATE = Result(
    runs_pb2.RUN_STATE_MISSED,
    reason="TOO_LATE",
    detail="It could not be started before its start-by time.",
)
RESTORED = Result(
    runs_pb2.RUN_STATE_MISSED,
    reason="RESTORED",
    detail="It may have run just before a restore from a backup, so it was not started again.",
)
OVERLAP = Result(
    runs_pb2.RUN_STATE_SKIPPED,
    reason="OVERLAP",
    detail="The schedule's previous run was still going.",
)
MEMORY_CONFLICT = Result(
    runs_pb2.RUN_STATE_SKIPPED,
    reason="OVERLAP",
    detail="Another run of this agent in this channel finished first, and its result stands.",
)
OVER_BUDGET = Result(
    runs_pb2.RUN_STATE_OVER_BUDGET,
    reason="OVER_BUDGET",
    detail="The schedule has spent its budget for this period.",
)
RUNNER_LOST = Result(
    runs_pb2.RUN_STATE_INTERRUPTED,
    reason="RUNNER_LOST",
    detail="Its runner stopped before it finished. It was not run again, as it may have acted.",
    cause=CAUSE_PLATFORM,
)
APPROVAL_TIMEOUT = cancelled("APPROVAL_TIMEOUT", "Nobody answered in time.")
NOT_A_MEMBER = failure(
    "NOT_A_MEMBER",
    "Its user is no longer in the channel. Rejoin it, or choose another channel.",
    CAUSE_OWNER,
)
EMPTY_REPLY = failure("EMPTY_REPLY", "The agent ended without saying anything.", CAUSE_PROVIDER)
FAULT = failure(
    "INTERNAL", "It met a fault in Smallhours. The runner's log has the details.", CAUSE_PLATFORM
)
OUTAGE = failure(
    "PLATFORM_UNAVAILABLE", "The database or another service went away mid-run.", CAUSE_PLATFORM
)
UNREADABLE_HANDOFF = failure(
    "KEY_MISSING",
    "It was queued under a key that is no longer in SMALLHOURS_CONNECTOR_KEYS.",
    CAUSE_PLATFORM,
)

BY_VERDICT = {
    grants_pb2.VERDICT_REVOKED: cancelled("GRANT_REVOKED", "Its grant was revoked."),
    grants_pb2.VERDICT_USER_DISABLED: failure(
        "USER_DISABLED", "Its user is disabled. An administrator can enable them.", CAUSE_OWNER
    ),
    grants_pb2.VERDICT_EXPIRED: failure("GRANT_EXPIRED", "Its grant expired.", CAUSE_PLATFORM),
    grants_pb2.VERDICT_FORGED: failure(
        "GRANT_INVALID",
        "Its grant was signed by a key that is no longer in SMALLHOURS_GRANT_KEYS.",
        CAUSE_PLATFORM,
    ),
}
