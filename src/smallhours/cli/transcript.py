"""Shows a run's events as they arrive."""

import json

from google.protobuf import json_format

from smallhours.cli import output
from smallhours.cli.exits import REFUSED
from smallhours.client import Client
from smallhours.runner.v1 import runs_pb2
from smallhours.runner.v1.runs_pb2 import PendingCall, Run, RunEvent
from smallhours.scheduler.v1.schedule_pb2 import Firing

HANDOFF_SECONDS = 60


class Transcript:
    def __init__(self) -> None:
        self._text = ""  # what the agent has said since its last tool call

    def show(self, event: RunEvent) -> None:
        kind = event.WhichOneof("kind")
        if kind == "text":
            self._text += event.text.text
            output.say(event.text.text, end="")
            return
        said = self.end_line()
        if kind == "tool_call":
            arguments = json_format.MessageToDict(event.tool_call.arguments)
            call = f"{event.tool_call.tool} {json.dumps(arguments, ensure_ascii=False)}"
            output.say(f"  → {output.one_line(call, 75)}")
        elif kind == "tool_result":
            mark = "✗" if event.tool_result.is_error else "←"
            output.say(f"  {mark} {output.one_line(event.tool_result.content, 75)}")
        elif kind == "retrying":
            output.note(f"Trying the model again: {event.retrying.detail}")
        elif kind == "ended":
            _show_end(event.ended, said)

    def end_line(self) -> str:
        said, self._text = self._text, ""
        if said and not said.endswith("\n"):
            output.say()
        return said


def follow(client: Client, started: Firing | Run, as_json: bool) -> int:
    """Gives the exit code. As JSON, each event is one line."""
    transcript, code = Transcript(), REFUSED
    for event in client.follow(started, timeout=HANDOFF_SECONDS):
        if as_json:
            output.dump(event, indent=None)
        else:
            transcript.show(event)
            if event.HasField("parked"):
                explain_waiting(client.get_run(id=started.id).run)
        if event.HasField("ended"):
            code = exit_code(event.ended)
    return code


def exit_code(run: Run) -> int:
    return 0 if run.state == runs_pb2.RUN_STATE_SUCCEEDED else REFUSED


def show_call(call: PendingCall) -> None:
    """All that a person approves, with nothing cut short."""
    facts: dict[str, object] = {"Tool": call.tool}
    arguments = json_format.MessageToDict(call.arguments)
    if call.HasField("booking"):
        booking = call.booking
        facts |= {
            # The rest of the summary is in the rows below.
            "Action": call.summary.rpartition(f": {booking.description}")[0] or call.summary,
            "When": booking.description,
            "Next runs": "\n".join(map(output.full_moment, booking.next_times)),
            "Prompt": booking.prompt,
            "May write with": ", ".join(booking.approved_tools) or "no tool",
        }
        arguments = {k: v for k, v in arguments.items() if k not in ("when", "prompt")}
    else:
        facts["Action"] = call.summary
    for name in sorted(arguments):
        value = arguments[name]
        text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
        facts[f"  {json.dumps(name)[1:-1]}"] = text
    output.details(facts)


def explain_waiting(run: Run) -> None:
    for call in run.pending_calls:
        output.say()
        show_call(call)
    if run.pending_calls:
        short = output.short(run.id)
        asks = any(call.kind == runs_pb2.PENDING_KIND_APPROVAL for call in run.pending_calls)
        answer = f"`smallhours runs approve {short}` or `deny`" if asks else "its client's result"
        output.note(f"\nThe run waits for {answer}.")


def _show_end(run: Run, said: str) -> None:
    # Built-in agents stream no text.
    if run.reply.strip() and run.reply.strip() not in said:
        output.say(run.reply.strip())
    if run.quiet:
        output.note("Nothing to report.")
    if run.state != runs_pb2.RUN_STATE_SUCCEEDED:
        reason = f" ({run.reason})" if run.reason else ""
        output.note(f"Run {output.word(run, 'state')}{reason}. {run.detail}".strip())
