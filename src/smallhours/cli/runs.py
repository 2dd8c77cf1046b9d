"""`smallhours runs`."""

from typing import Any, Literal

from cyclopts import App

from smallhours import errors
from smallhours.cli import lookup, output, transcript, values
from smallhours.cli.exits import Mistake
from smallhours.cli.session import PLAIN, WIDE_LIST, Options, WideListOptions
from smallhours.runner.v1.runs_pb2 import PENDING_KIND_APPROVAL, Run, RunState

runs = App(
    name="runs",
    help="List, follow, approve and cancel runs.\n\n"
    "Name a RUN by its id or, for a recent one, the end of its id as `list` shows it.",
)

State = Literal[
    "queued",
    "running",
    "parked",
    "succeeded",
    "failed",
    "cancelled",
    "interrupted",
    "skipped",
    "missed",
    "over-budget",
]


@runs.command(name="list")
def list_(
    *,
    schedule: str = "",
    channel: str = "",
    state: State | None = None,
    options: WideListOptions = WIDE_LIST,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    schedule
        Only this schedule's.
    channel
        Only this channel's.
    state
        Only those in this state.
    """
    with options.connect() as client:
        found = options.take(
            client.list_runs(
                page_size=options.page_size,
                schedule_id=schedule and lookup.schedule(client, schedule),
                channel_id=lookup.channel(client, channel),
                state=values.member(RunState, state),
            )
        )
    columns: dict[str, Any] = {
        "id": lambda r: output.short(r.id),
        **({"user": lambda r: r.user_id} if options.everyone else {}),
        "created": lambda r: output.moment(r.create_time),
        "agent": lambda r: r.agent_id,
        "state": _state,
        "cost": lambda r: output.dollars(r.cost_micros),
        **({} if options.everyone else {"prompt": lambda r: output.one_line(r.prompt, 40)}),
    }
    output.table(options.json, found, columns, "No runs.", wrap=("user", "agent", "prompt"))


@runs.command
def show(run: str, /, *, options: Options = PLAIN) -> None:
    """Show how a run stands, what it cost and what it waits for."""
    with options.connect() as client:
        found = client.get_run(id=lookup.run(client, run)).run
    if options.json:
        return output.dump(found)
    output.details(
        {
            "Id": found.id,
            "State": _state(found),
            "Why": f"{found.detail} ({found.reason})" if found.reason else found.detail,
            "Who can mend it": output.word(found, "cause"),
            "Agent": found.agent_id,
            "Schedule": found.schedule_id,
            "Channel": output.channel(found.channel_id),
            "Started": output.full_moment(found.start_time),
            "Ended": output.full_moment(found.end_time),
            "Cost": output.dollars(found.cost_micros),
            "Denied tools": ", ".join(found.denied_tools),
            "Files": "\n".join(found.files),
            "Labels": output.pairs(found.labels),
            "Prompt": found.prompt,
            "Reply": found.reply,
        }
    )
    return transcript.explain_waiting(found)


@runs.command
def follow(run: str, /, *, options: Options = PLAIN) -> int:
    """Show a run from its start to its end. Exits with 1 unless it succeeded."""
    with options.connect() as client:
        return transcript.follow(client, Run(id=lookup.run(client, run)), options.json)


@runs.command
def cancel(run: str, /, *, options: Options = PLAIN) -> None:
    """End a run. One that has already ended is left as it is."""
    with options.connect() as client:
        found = client.cancel_run(id=lookup.run(client, run)).run
    output.result(options.json, found, f"Run {output.short(found.id)}: {_state(found)}.")


@runs.command
def approve(run: str, /, *, call: str = "", options: Options = PLAIN) -> None:
    """Approve the write that a parked run asks for. `show` says what that is.

    Parameters
    ----------
    call
        The call's id, if the run waits on several.
    """
    _resolve(run, call, True, "", options)


@runs.command
def deny(run: str, /, *, call: str = "", note: str = "", options: Options = PLAIN) -> None:
    """Deny the write that a parked run asks for.

    Parameters
    ----------
    call
        The call's id, if the run waits on several.
    note
        What the agent is told.
    """
    _resolve(run, call, False, note, options)


def _resolve(run: str, call_id: str, approve: bool, note: str, options: Options) -> None:
    with options.connect() as client:
        found = client.get_run(id=lookup.run(client, run)).run
        asked = [call for call in found.pending_calls if call.kind == PENDING_KIND_APPROVAL]
        if not asked:
            message = f"The run waits for no approval. Its state: {_state(found)}."
            raise errors.FailedPrecondition("NOT_PARKED", message)
        if len(asked) > 1 and not call_id:
            choices = "".join(f"\n  {c.call_id}  {output.one_line(c.summary)}" for c in asked)
            raise Mistake(f"The run waits on {len(asked)} calls. Name one with --call:{choices}")
        reply = client.resolve_approval(
            run_id=found.id, call_id=call_id or asked[0].call_id, approve=approve, note=note
        )
    words = f"To see what follows: smallhours runs follow {output.short(found.id)}"
    output.result(options.json, reply.run, f"{'Approved' if approve else 'Denied'}. {words}")


def _state(run: Run) -> str:
    return "quiet" if run.quiet else output.word(run, "state")
