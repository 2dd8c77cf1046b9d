"""The conversation and state that one run shares with a remote agent, and sends back each time."""

import copy
import json
from dataclasses import dataclass, field
from typing import Any

import jsonpatch
import structlog
from ag_ui import core as ag
from jsonpointer import JsonPointerException

from smallhours.service import ids
from smallhours_runner.agents.remote.faults import too_large

MAX_THREAD = 8_000_000

log = structlog.get_logger()


@dataclass
class Thread:
    # By id, in order.
    messages: dict[str, ag.Message] = field(default_factory=dict)
    state: Any = field(default_factory=dict)
    # The most that patches can have added to the state since it was last measured.
    grown: int = 0

    def add(self, message: ag.Message) -> None:
        self.messages[message.id] = message

    def restate(self, snapshot: list[ag.Message]) -> None:
        """Most agents leave reasoning out of a snapshot, so that stays before what it led to."""
        leading: dict[str, list[ag.Message]] = {}
        if not any(message.role == "reasoning" for message in snapshot):
            thoughts: list[ag.Message] = []
            for message in self.messages.values():
                if message.role == "reasoning":
                    thoughts.append(message)
                else:
                    leading[message.id], thoughts = thoughts, []
        self.messages = {
            message.id: message
            for stated in snapshot
            for message in (*leading.pop(stated.id, ()), stated)
            if message.role != "activity"
        }

    def restore(self, calls: list[ag.ToolCall]) -> None:
        """Puts back those of these calls that a snapshot left out."""
        held = {call.id for call in self.calls()}
        if lost := [call for call in calls if call.id not in held]:
            self.add(ag.AssistantMessage(id=ids.new_id(), tool_calls=lost))

    def amend(self, patch: list[dict[str, Any]]) -> None:
        """All of a JSON Patch, or none of it."""
        try:
            if any(operation["op"] == "copy" for operation in patch):
                self.state = _with_copies(self.state, patch)
            else:
                # In place, or many small patches to a large state would hold up every other run.
                self.state = jsonpatch.apply_patch(self.state, patch, in_place=True, atomic=True)
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError) as error:
            log.warning("a remote agent's state delta did not apply", error=type(error).__name__)
        self.grown += len(json.dumps(patch))
        if self.grown > MAX_THREAD:
            self.grown = 0
            _measure(self.state)

    def since_prompt(self) -> list[ag.Message]:
        said = list(self.messages.values())
        asked = [n for n, m in enumerate(said) if m.role == "user" and not m.subagent_run_id]
        return said[asked[-1] + 1 :] if asked else said

    def calls(self) -> list[ag.ToolCall]:
        said = self.messages.values()
        return [call for m in said if m.role == "assistant" for call in m.tool_calls or ()]

    def unanswered(self) -> dict[str, ag.ToolCall]:
        """By id. Some agents use an id again, so a result answers only a call before it."""
        waiting: dict[str, ag.ToolCall] = {}
        for message in self.messages.values():
            if message.role == "assistant":
                waiting |= {call.id: call for call in message.tool_calls or ()}
            elif message.role == "tool":
                waiting.pop(message.tool_call_id, None)
        return waiting


def _with_copies(state: Any, patch: list[dict[str, Any]]) -> Any:
    """A copy is the one operation that can grow the state faster than the stream."""
    state = copy.deepcopy(state)
    for operation in patch:
        state = jsonpatch.apply_patch(state, [operation], in_place=True)
        if operation["op"] == "copy":
            _measure(state)
    return state


def _measure(state: Any) -> None:
    if len(json.dumps(state)) > MAX_THREAD:
        raise too_large("a state", MAX_THREAD)
