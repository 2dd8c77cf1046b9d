"""A run's stream of events, folded into the steps that a person reads."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from google.protobuf import json_format

from smallhours.runner.v1.runs_pb2 import RunEvent, ToolResult


@dataclass
class Step:
    kind: Literal["text", "tool", "note"]
    pieces: list[str] = field(default_factory=list)  # the text, or a tool's arguments
    tool: str = ""
    result: ToolResult | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


def fold(events: Iterable[RunEvent]) -> list[Step]:
    steps: list[Step] = []
    calls: dict[str, Step] = {}
    for event in events:
        talking = bool(steps) and steps[-1].kind == "text"
        match event.WhichOneof("kind"):
            case "text" if talking:
                steps[-1].pieces.append(event.text.text)
            case "text":
                steps.append(Step("text", [event.text.text]))
            case "tool_call":
                call = event.tool_call
                arguments = _whole_numbers(json_format.MessageToDict(call.arguments))
                shown = json.dumps(arguments, indent=2, ensure_ascii=False, sort_keys=True)
                calls[call.call_id] = Step("tool", [shown] if arguments else [], call.tool)
                steps.append(calls[call.call_id])
            case "tool_result" if event.tool_result.call_id in calls:
                calls.pop(event.tool_result.call_id).result = event.tool_result
            case "tool_result":  # its call is on the page before
                steps.append(Step("tool", [], event.tool_result.tool, event.tool_result))
            case "parked":
                waits = "; ".join(call.summary or call.tool for call in event.parked.calls)
                steps.append(Step("note", [f"Stopped for an answer: {waits}"]))
            case "retrying":
                if talking:
                    steps.pop()
                steps.append(Step("note", [f"Asked the model again. {event.retrying.detail}"]))
    return steps


def _whole_numbers(value: object) -> object:
    """A Struct holds every number as a float."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case dict():
            return {key: _whole_numbers(each) for key, each in value.items()}
        case list():
            return [_whole_numbers(each) for each in value]
    return value
