"""`smallhours firing`: an administrator's controls for an incident."""

from typing import Annotated, Literal

from cyclopts import App, Parameter

from smallhours.cli import output, session, values
from smallhours.cli.session import PLAIN, Options
from smallhours.scheduler.v1.scheduler_pb2 import Hold
from smallhours.type.v1.cause_pb2 import Cause

firing = App(name="firing", help="Hold and release firing during an incident, with an admin key.")

Agent = Annotated[str, Parameter(help="Only this agent's schedules. Default: all.")]


@firing.command
def hold(*, agent: Agent = "", note: str = "", options: Options = PLAIN) -> None:
    """Stop schedules from firing until `release`.

    Parameters
    ----------
    note
        Why. Users see it.
    """
    with options.connect() as client:
        held = client.hold_firing(hold=Hold(agent_id=agent, note=note)).hold
    output.result(options.json, held, f"Holding {agent or 'every agent'}.")


@firing.command
def release(*, agent: Agent = "", options: Options = PLAIN) -> None:
    """End a hold. Only each schedule's latest occurrence can still run."""
    with options.connect() as client:
        reply = client.release_firing(agent_id=agent)
        output.result(options.json, reply, f"Released {agent or 'the hold on every agent'}.")


@firing.command
def resume(
    cause: Literal["provider", "platform", "owner"],
    /,
    *,
    agent: Agent = "",
    since: str = "",
    dry_run: bool = False,
    options: Options = PLAIN,
) -> None:
    """Switch back on the schedules that failures of one cause switched off.

    Parameters
    ----------
    cause
        Whose failures.
    since
        Only those switched off since this time.
    dry_run
        Only count them.
    """
    start = values.option("--since", values.moment, since, since and session.time_zone())
    with options.connect() as client:
        reply = client.resume_schedules(
            cause=values.member(Cause, cause), agent_id=agent, since_time=start, dry_run=dry_run
        )
    verb = "Would resume" if dry_run else "Resumed"
    output.result(options.json, reply, f"{verb} {reply.resumed:,}; {reply.left_off:,} stay off.")
