"""`smallhours chat`."""

import contextlib
import sys
import termios
import threading
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from smallhours import errors
from smallhours.cli import agents, channels, lookup, output, session, transcript
from smallhours.cli.exits import INTERRUPTED, REFUSED
from smallhours.cli.session import PLAIN, Options
from smallhours.client import Client
from smallhours.runner.v1 import runs_pb2
from smallhours.runner.v1.runs_pb2 import PendingCall, Run

PROMPT = "you> "


def chat(
    message: str | None = None,
    /,
    *,
    agent: str = "assistant",
    channel: str = "",
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    options: Options = PLAIN,
) -> int:
    """Talk to an agent, and approve what it wants to do.

    Ctrl-C cancels the turn in progress, and Ctrl-D leaves.

    Parameters
    ----------
    message
        Say only this, and exit with 1 unless the run succeeds.
    agent
        Default: assistant, which a local stack with a model has.
    channel
        Default: your private channel.
    yes
        Let the agent write and book without asking.
    """
    with options.connect() as client:
        zone, channel_id = session.time_zone(), lookup.channel(client, channel)
        mode = runs_pb2.APPROVAL_MODE_AUTO if yes else runs_pb2.APPROVAL_MODE_MANUAL

        def turn(prompt: str) -> int:
            run = client.start_run(
                agent_id=agent,
                channel_id=channel_id,
                prompt=prompt,
                time_zone=zone,
                approval_mode=mode,
            ).run
            return _attend(client, run, options.json)

        if agents.find(client, agent) is None:
            hint = "`smallhours agents list` shows those that there are."
            if agent == "assistant":
                hint = "The local stack gains it when `smallhours up` is given SMALLHOURS_MODEL."
            raise errors.NotFound("AGENT_NOT_FOUND", f"There is no agent {agent!r}. {hint}")
        if message is not None:
            return turn(message)
        if not sys.stdin.isatty():
            return turn(sys.stdin.read())
        output.note(f"Talking to {agent}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
        for line in _typed_lines(client, channel_id):
            try:
                turn(line)
            except errors.Error as error:
                output.note(f"error: {error}")
            output.say()
        return 0


def _attend(client: Client, run: Run, as_json: bool) -> int:
    shown = transcript.Transcript()
    try:
        for event in client.follow(run):
            if as_json:
                output.dump(event, indent=None)
            else:
                shown.show(event)
            if event.HasField("ended"):
                return transcript.exit_code(event.ended)
            if event.HasField("parked") and (as_json or not sys.stdin.isatty()):
                # Nobody can be asked, and a line of a script's input is no approval.
                if not as_json:
                    transcript.explain_waiting(client.get_run(id=run.id).run)
                return REFUSED
            for call in event.parked.calls:
                _answer(client, run, call)
    except (KeyboardInterrupt, EOFError):
        ended = client.cancel_run(id=run.id).run
        output.note(f"\nRun {output.word(ended, 'state')}.")
    return INTERRUPTED


def _answer(client: Client, run: Run, call: PendingCall) -> None:
    output.say()
    transcript.show_call(call)
    # What was typed before the question appeared is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    try:
        if call.kind == runs_pb2.PENDING_KIND_CLIENT_TOOL:
            content = input("This tool runs on your side. Its result: ")
            client.submit_tool_result(run_id=run.id, call_id=call.call_id, content=content)
        else:
            answer = input("Approve? [y/N, or say what to change] ").strip()
            note = "" if answer.lower() in ("y", "yes", "n", "no") else answer[:2000]
            approve = answer.lower() in ("y", "yes")
            client.resolve_approval(run_id=run.id, call_id=call.call_id, approve=approve, note=note)
    except (errors.FailedPrecondition, errors.NotFound) as error:
        # It was answered elsewhere, or waited too long. The stream says what came of it.
        output.note(str(error))
    output.say()


def _typed_lines(client: Client, channel_id: str) -> Iterator[str]:
    """While it waits for a line, it shows what schedules post to the channel."""
    import readline

    screen = threading.Lock()
    latest = client.get_channel(id=channel_id).channel.last_sequence

    def show_scheduled() -> None:
        # If this ends early, `smallhours messages` still has everything.
        with contextlib.suppress(errors.Error, ValueError):
            for message in client.watch_messages(channel_id=channel_id, after_sequence=latest):
                if message.schedule_id:
                    with screen:
                        typed = readline.get_line_buffer()
                        print("\r\x1b[K", end="")
                        channels.show_message(message)
                        output.say(PROMPT + ("" if typed.endswith("\n") else typed), end="")

    threading.Thread(target=show_scheduled, daemon=True).start()
    while True:
        try:
            line = input(PROMPT).strip()
        except (EOFError, KeyboardInterrupt):
            line = "/quit"
            output.say()
        if line in ("/quit", "/exit"):
            return
        if line:
            with screen:
                yield line
