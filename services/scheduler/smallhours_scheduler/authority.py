"""Who may see, book and change which schedule, and which tools a booking approves."""

from smallhours import errors
from smallhours.runner.v1.handoff_pb2 import BookingCheck
from smallhours.service import checks
from smallhours.type.v1.access_pb2 import ROLE_GRANT, ROLE_RUNNER, ROLE_USER, Principal
from smallhours_scheduler import fields
from smallhours_scheduler.stored import Stored


def visible(caller: Principal, schedule_id: str, schedule: Stored | None) -> Stored:
    """The schedule, if it is the caller's. Only an admin's calls come without a user."""
    if (
        schedule is None
        or caller.user_id not in ("", schedule.user_id)
        or (caller.role == ROLE_GRANT and caller.schedule_id != schedule.id)
        or (caller.role == ROLE_RUNNER and not _shares_run(caller, schedule))
    ):
        raise checks.not_found("schedule", schedule_id)
    return schedule


def require_etag(schedule: Stored, etag: str) -> None:
    if etag and etag != fields.etag(schedule):
        raise errors.Aborted(
            "ETAG_MISMATCH", "The schedule has changed since that etag was read. Read it again."
        )


def require_inherited(caller: Principal, schedule: Stored) -> None:
    if caller.role == ROLE_RUNNER and not _shares_run(caller, schedule):
        raise errors.PermissionDenied(
            "NOT_THIS_RUN", "A schedule booked from a run keeps that run's agent and channel."
        )


def require_found(schedule: Stored, check: BookingCheck) -> None:
    if check.refusal == "AGENT_NOT_FOUND":
        raise checks.not_found("agent", schedule.agent_id)
    if check.refusal:
        raise checks.not_found("channel", schedule.channel_id)


def require_bookable(caller: Principal, schedule: Stored, check: BookingCheck) -> None:
    if caller.role in (ROLE_USER, ROLE_RUNNER) and not check.user_bookable:
        raise errors.PermissionDenied(
            "AGENT_NOT_BOOKABLE",
            f"An administrator has not let users schedule the agent {schedule.agent_id!r}: "
            "it needs the tool create_schedule.",
        )


def approve(
    caller: Principal, schedule: Stored, check: BookingCheck, *, preview: bool = False
) -> list[str]:
    """The write tools that booking this approves."""
    named = schedule.approved_tools
    if named and schedule.read_only:
        raise checks.invalid("approved_tools", "must be empty when read_only is set")
    # From a run they are exactly what its preview showed the person, even if that was none.
    if schedule.read_only or (caller.role == ROLE_RUNNER and not preview):
        return named
    if unknown := [name for name in named if name not in check.write_tools]:
        raise checks.invalid(
            "approved_tools",
            f"names {unknown[0]!r}, which is not a write tool that {schedule.agent_id!r} has in "
            f"unattended runs (it has: {', '.join(check.write_tools) or 'none'})",
        )
    return named or list(check.write_tools)


def _shares_run(caller: Principal, schedule: Stored) -> bool:
    return (caller.agent_id, caller.channel_id) == (schedule.agent_id, schedule.channel_id)
