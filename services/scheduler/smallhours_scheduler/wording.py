"""The scheduler's messages to a schedule's owner: what happened, and what to do."""

from smallhours.runner.v1.handoff_pb2 import Notice, Outcome
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.service.ids import new_id
from smallhours.type.v1 import cause_pb2
from smallhours_scheduler.stored import DISABLED, PAUSED, Stored

_WHO_ACTS = {
    cause_pb2.CAUSE_OWNER: "This needs a change from the schedule's owner.",
    cause_pb2.CAUSE_PROVIDER: "The fault is the provider's; if it lasts, tell your administrator.",
}
_PLATFORM_ACTS = "The fault is the platform's; if it lasts, tell your administrator."
_MAX_DETAIL = 1000


def failed(schedule: Stored, outcome: Outcome, limit: int) -> Notice:
    if schedule.state in (PAUSED, DISABLED):
        then = "It is switched off, and will not run again unless you resume it."
    elif schedule.spent:
        then = "It will not run again unless you update it."
    else:
        then = (
            "It will try again at its next time. Further failures stay silent, "
            f"and {limit} in a row switch it off."
        )
    acts = _WHO_ACTS.get(outcome.cause, _PLATFORM_ACTS)
    text = f"failed. {_sentence(outcome.detail or outcome.reason)} {acts} {then}"
    return _notice(schedule, "SCHEDULE_FAILING", outcome.reason, outcome.run_id, text)


def fatigued(schedule: Stored, outcome: Outcome) -> Notice:
    acts = _WHO_ACTS.get(schedule.state_cause, _PLATFORM_ACTS)
    text = (
        f"was switched off. {_sentence(schedule.state_detail)} {acts} Resume it once that is fixed."
    )
    return _notice(schedule, "SCHEDULE_DISABLED", outcome.reason, outcome.run_id, text)


def cannot_run(schedule: Stored, run_id: str = "") -> Notice:
    why = _sentence(schedule.state_detail or schedule.state_reason)
    text = f"was switched off, because it cannot run. {why} Fix that and resume it, or delete it."
    return _notice(schedule, "SCHEDULE_DISABLED", schedule.state_reason, run_id, text)


def missed(schedule: Stored, run_id: str, reason: str, detail: str) -> Notice:
    what = "has no result" if reason == "RESTORED" else "did not run"
    text = f"{what}. {_sentence(detail or reason)} Give it a new time if you still want it."
    return _notice(schedule, "SCHEDULE_MISSED", reason, run_id, text)


def over_budget(schedule: Stored, run_id: str) -> Notice:
    period = "month" if schedule.budget_period == schedule_pb2.BUDGET_PERIOD_MONTH else "day"
    dollars, micros = divmod(schedule.budget_micros, 1_000_000)
    amount = f"${dollars:,}.{f'{micros:06}'.rstrip('0'):0<2}"
    then = (
        "Raise the budget and give it a new time if you still want it."
        if schedule.spent
        else f"Runs that do not fit are left out until the next {period} begins in "
        f"{schedule.time_zone}. Raise the budget to have them sooner."
    )
    text = f"has reached its budget of {amount} a {period}. {then}"
    return _notice(schedule, "OVER_BUDGET", "OVER_BUDGET", run_id, text)


def stopped(schedule: Stored, run_id: str, note: str) -> Notice:
    why = f" {_sentence(note)}" if note.strip() else ""
    text = f"was stopped by its own run.{why} Resume it if you still want it."
    return _notice(schedule, "SCHEDULE_STOPPED", schedule.state_reason, run_id, text)


def _sentence(text: str) -> str:
    text = text.strip()[:_MAX_DETAIL] or "No reason was given"
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _notice(schedule: Stored, kind: str, reason: str, run_id: str, text: str) -> Notice:
    return Notice(
        id=new_id(),
        user_id=schedule.user_id,
        channel_id=schedule.channel_id,
        schedule_id=schedule.id,
        run_id=run_id,
        agent_id=schedule.agent_id,
        kind=kind,
        reason=reason,
        text=f'The schedule "{schedule.name}" {text}',
    )
