"""An agent with a model: ask it, run the tools that it calls, and ask again until it replies.

pydantic-ai speaks to the providers. Approvals belong to the toolbox, which remote agents share.
"""

import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from smallhours.runner.v1.runs_pb2 import RUN_STATE_PARKED, PendingCall
from smallhours.service import ids
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER
from smallhours_runner.agents import briefing
from smallhours_runner.agents.metering import Meter
from smallhours_runner.tools import values
from smallhours_runner.tools.toolbox import Call, Outcome, Toolbox
from smallhours_runner.turn import Result, Turn, failure

_MOST_CALLS = 50


@dataclass
class _Progress:
    """All that a parked run needs to go on. Its JSON is the checkpoint."""

    messages: list[ModelMessage]
    requests: int = 0
    call_ids: set[str] = field(default_factory=set)
    # The latest response's calls, and what has come of them so far.
    calls: list[Call] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)


_CHECKPOINT = TypeAdapter(_Progress)


async def run(turn: Turn) -> Result:
    box, limits = await Toolbox.open(turn), turn.agent.limits
    meter = await Meter.open(turn, box.tools, limits.output_tokens)
    progress = await (_resume(turn, box) if turn.job.checkpoint else _begin(turn, box))
    while progress.requests < limits.model_requests:
        if progress.calls:
            progress.messages.append(_results(progress))
        progress.requests += 1
        response = await meter.request(progress.messages)
        progress.calls, progress.outcomes = _tidy(response, progress.call_ids), {}
        if not progress.calls:
            text = response.text or ""
            if text.strip() and response.finish_reason == "length":
                text += f"\n[Cut short at the agent's limit of {limits.output_tokens:,} tokens.]"
            return box.conclude(text)
        progress.messages.append(response)
        if pending := await _call_tools(box, progress):
            checkpoint = _CHECKPOINT.dump_json(progress)
            return Result(RUN_STATE_PARKED, pending=pending, checkpoint=checkpoint)
    detail = (
        f"The agent made its limit of {limits.model_requests} model requests without finishing."
        " Ask for less, or have an administrator raise the limit."
    )
    return failure("REQUEST_LIMIT", detail, CAUSE_OWNER)


async def _begin(turn: Turn, box: Toolbox) -> _Progress:
    instructions, history, prompt = await briefing.compose(turn, box)
    said: list[ModelMessage] = [
        ModelResponse([TextPart(text)]) if by_agent else ModelRequest([UserPromptPart(text)])
        for by_agent, text in (*history, (False, prompt))
    ]
    first = history[0][1] if history else prompt
    said[0] = ModelRequest([SystemPromptPart(instructions), UserPromptPart(first)])
    return _Progress(said)


async def _resume(turn: Turn, box: Toolbox) -> _Progress:
    progress = _CHECKPOINT.validate_json(turn.job.checkpoint)
    answers = {answer.call.call_id: answer for answer in turn.job.answers}
    for call in progress.calls:
        if call.id not in progress.outcomes:
            progress.outcomes[call.id] = await box.resume(call, answers[call.id])
    return progress


async def _call_tools(box: Toolbox, progress: _Progress) -> list[PendingCall]:
    """One at a time, in the model's order. Gives the calls that wait for an answer."""
    pending = []
    for call in progress.calls[:_MOST_CALLS]:
        outcome = await box.call(call)
        if isinstance(outcome, PendingCall):
            pending.append(outcome)
        else:
            progress.outcomes[call.id] = outcome
    too_many = Outcome(f"Not run: make at most {_MOST_CALLS} calls at a time.", is_error=True)
    progress.outcomes |= {call.id: too_many for call in progress.calls[_MOST_CALLS:]}
    return pending


def _results(progress: _Progress) -> ModelRequest:
    parts = []
    for call in progress.calls:
        content, is_error = progress.outcomes[call.id]
        parts.append(
            ToolReturnPart(call.tool, content, call.id, outcome="failed" if is_error else "success")
        )
    return ModelRequest(parts)


def _tidy(response: ModelResponse, used_ids: set[str]) -> list[Call]:
    """Makes the response fit to store and send back, and gives its calls, with ids of their own."""
    calls = []
    for part in response.parts:
        if isinstance(part, TextPart):
            part.content = values.storable(part.content)
        elif isinstance(part, ToolCallPart):
            call_id = part.tool_call_id
            if call_id in used_ids or len(call_id) > 100 or not call_id.isprintable():
                call_id = part.tool_call_id = ids.new_id()
            used_ids.add(call_id)
            arguments = json.dumps(part.args) if isinstance(part.args, dict) else part.args or ""
            part.tool_name, part.args = values.storable(part.tool_name), values.storable(arguments)
            calls.append(Call(call_id, part.tool_name, part.args))
    return calls
