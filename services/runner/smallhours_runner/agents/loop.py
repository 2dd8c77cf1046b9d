"""An agent with a model: ask it, run the tools that it calls, and ask again until it replies.

pydantic-ai speaks to the providers. Approvals belong to the toolbox, which remote agents share.
"""

import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError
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

from smallhours.runner.v1.runs_pb2 import RUN_STATE_PARKED
from smallhours_runner.agents import briefing
from smallhours_runner.agents.calls import AGENT_CHANGED, Batch, claim_id, request_limit
from smallhours_runner.agents.metering import Meter
from smallhours_runner.tools import values
from smallhours_runner.tools.toolbox import Call, Toolbox
from smallhours_runner.turn import Result, Stop, Turn


@dataclass
class _Progress:
    """All that a parked run needs to go on. Its JSON is the checkpoint."""

    messages: list[ModelMessage]
    requests: int = 0
    call_ids: set[str] = field(default_factory=set)
    # The latest response's calls.
    batch: Batch = field(default_factory=Batch)


_CHECKPOINT = TypeAdapter(_Progress)


async def run(turn: Turn) -> Result:
    box, limits = await Toolbox.open(turn), turn.agent.limits
    meter = await Meter.open(turn, box.tools, limits.output_tokens)
    progress = await (_resume(turn, box) if turn.job.checkpoint else _begin(turn, box))
    while progress.requests < limits.model_requests:
        if progress.batch.calls:
            progress.messages.append(_results(progress.batch))
        progress.requests += 1
        response = await meter.request(progress.messages)
        progress.batch = Batch(_tidy(response, progress.call_ids))
        if not progress.batch.calls:
            text = response.text or ""
            if text.strip() and response.finish_reason == "length":
                text += f"\n[Cut short at the agent's limit of {limits.output_tokens:,} tokens.]"
            return box.conclude(text)
        progress.messages.append(response)
        if pending := await progress.batch.run(box):
            checkpoint = _CHECKPOINT.dump_json(progress)
            return Result(RUN_STATE_PARKED, pending=pending, checkpoint=checkpoint)
    return request_limit(limits.model_requests)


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
    try:
        progress = _CHECKPOINT.validate_json(turn.job.checkpoint)
    except ValidationError:
        raise Stop(AGENT_CHANGED) from None
    await progress.batch.resume(box, {answer.call.call_id: answer for answer in turn.job.answers})
    return progress


def _results(batch: Batch) -> ModelRequest:
    parts = []
    for call in batch.calls:
        content, is_error = batch.outcomes[call.id]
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
            call_id = part.tool_call_id = claim_id(part.tool_call_id, used_ids)
            arguments = json.dumps(part.args) if isinstance(part.args, dict) else part.args or ""
            part.tool_name, part.args = values.storable(part.tool_name), values.storable(arguments)
            # No arguments is a valid call, but not when the output limit fell just before them.
            cut = response.finish_reason == "length" and part is response.parts[-1]
            calls.append(Call(call_id, part.tool_name, part.args or ("{" if cut else "")))
    return calls
