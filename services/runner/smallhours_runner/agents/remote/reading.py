"""Folds the events of one response into the thread, and into the run's own stream.

No tool runs from here. A call is acted on only once the whole response has ended well.
"""

import json
from collections.abc import Collection
from typing import NamedTuple

from ag_ui import core as ag

from smallhours.runner.v1 import runs_pb2
from smallhours.service import ids
from smallhours_runner.agents.remote.faults import Fault, malformed, too_large
from smallhours_runner.agents.remote.hiding import Hider, Speech
from smallhours_runner.agents.remote.thread import Thread
from smallhours_runner.tools import values
from smallhours_runner.turn import Turn

MAX_OUTPUT = 2_000_000
MAX_ITEMS = 10_000
_MAX_SHOWN = 30_000
_TEXT, _REASONING, _CALL = "message", "reasoning message", "tool call"

_Said = ag.AssistantMessage | ag.ReasoningMessage


class _Open(NamedTuple):
    """A message or a call that is still arriving. Another role's message has no `item`."""

    item: _Said | ag.ToolCall | None
    pieces: list[str]


class Reading:
    def __init__(
        self, turn: Turn, hide: Hider, thread: Thread, earlier_runs: Collection[str]
    ) -> None:
        self._turn, self._hide, self._thread = turn, hide, thread
        self._earlier_runs = earlier_runs
        self._speech = Speech(hide, turn.emit_text)
        self._known = {key: message.content for key, message in thread.messages.items()}
        self._calls = {call.id: call for call in thread.calls()}
        self._open: dict[tuple[str, str], _Open] = {}
        # What each subagent, or None for the agent, is sending in chunks.
        self._chunked: dict[str | None, tuple[str, str]] = {}
        self._running = self._replaying = self._paused_by_custom_event = False
        self._speaking = ""
        # The calls that the agent has answered itself, and those answered before this response.
        self._answered: set[str] = set()
        self._settled = self._calls.keys() - thread.unanswered().keys()
        self._characters = self._items = 0
        # The calls that this response made, by id.
        self.started: dict[str, ag.ToolCall] = {}
        self.ending: ag.RunFinishedEvent | ag.RunErrorEvent | None = None

    @property
    def had_output(self) -> bool:
        return bool(self._characters or self.started or self._answered)

    def take(self, event: ag.Event) -> None:
        if isinstance(event, ag.RunStartedEvent):
            if self._running:
                raise malformed("RUN_STARTED came inside a run")
            self._running, self.ending = True, None
            self._replaying = event.run_id in self._earlier_runs
        elif isinstance(event, ag.RunErrorEvent):
            self._end(event)
        elif not self._running:
            raise malformed(f"{event.type.value} came outside a run")
        elif isinstance(event, ag.RunFinishedEvent):
            self._close_chunks()
            if self._open:
                raise malformed(f"a {next(iter(self._open))[0]} was still open at RUN_FINISHED")
            self._end(event)
        elif not self._replaying:
            self._take_content(event)

    def finish(self) -> ag.RunFinishedEvent:
        """How the response ended, once there is no more of it."""
        ending = self.ending
        if not ending:
            raise Fault("REMOTE_CUT", "stopped before RUN_FINISHED. It was not called again.")
        if isinstance(ending, ag.RunErrorEvent):
            code = f" ({ending.code})" if ending.code else ""
            raise Fault("REMOTE_ERROR", f"failed{code}: {ending.message}")
        if self._paused_by_custom_event and not ending.outcome:
            raise malformed("it paused with no outcome; give LangGraph emit_interrupt_outcome=True")
        self._speech.flush()
        return ending

    def left_open(self) -> list[ag.ToolCall]:
        """The calls that this response made and sent no result for."""
        return [call for call in self.started.values() if call.id not in self._answered]

    def reply(self) -> str:
        """What the agent said after its last tool result, or else the last that it said."""
        said: list[str] = []
        stale = False
        for message in self._thread.since_prompt():
            if message.subagent_run_id:
                continue
            if message.role == "tool":
                stale = True
            elif message.role == "assistant" and message.content and message.content.strip():
                if self._known.get(message.id) == message.content:
                    continue
                if stale:
                    said, stale = [], False
                said.append(message.content)
        if not said and isinstance(result := getattr(self.ending, "result", None), str):
            said = [result]
        text = self._hide("\n\n".join(said))
        if not self._speaking:
            self._turn.emit_text(text)
        return text

    def _end(self, event: ag.RunFinishedEvent | ag.RunErrorEvent) -> None:
        self.ending = None if self._replaying else event
        self._running = self._replaying = False

    def _take_content(self, event: ag.Event) -> None:
        match event:
            case ag.TextMessageChunkEvent():
                self._chunk(_TEXT, event.message_id, event)
            case ag.ReasoningMessageChunkEvent():
                self._chunk(_REASONING, event.message_id, event)
            case ag.ToolCallChunkEvent():
                self._chunk(_CALL, event.tool_call_id, event)
            case ag.ReasoningEncryptedValueEvent():
                owners = self._calls if event.subtype == "tool-call" else self._thread.messages
                if (owner := owners.get(event.entity_id)) and hasattr(owner, "encrypted_value"):
                    owner.encrypted_value = event.encrypted_value
            case ag.MessagesSnapshotEvent():
                self._close_chunks()
                self._thread.restate(event.messages)
                self._calls |= {call.id: call for call in self._thread.calls()}
                for message in self._thread.since_prompt():
                    if message.role == "tool" and message.tool_call_id not in self._settled:
                        self._record(message)
            case ag.RawEvent() | ag.ActivitySnapshotEvent() | ag.ActivityDeltaEvent():
                pass
            case _:
                self._close_lane(getattr(event, "subagent_run_id", None))
                self._take_explicit(event)

    def _take_explicit(self, event: ag.Event) -> None:
        match event:
            case ag.TextMessageStartEvent():
                self._start(_TEXT, event.message_id, event)
            case ag.ReasoningMessageStartEvent():
                self._start(_REASONING, event.message_id, event)
            case ag.ToolCallStartEvent():
                self._start(_CALL, event.tool_call_id, event)
            case ag.TextMessageContentEvent():
                self._extend(_TEXT, event.message_id, event.delta)
            case ag.ReasoningMessageContentEvent():
                self._extend(_REASONING, event.message_id, event.delta)
            case ag.ToolCallArgsEvent():
                self._extend(_CALL, event.tool_call_id, event.delta)
            case ag.TextMessageEndEvent():
                self._close(_TEXT, event.message_id)
            case ag.ReasoningMessageEndEvent():
                self._close(_REASONING, event.message_id)
            case ag.ToolCallEndEvent():
                self._close(_CALL, event.tool_call_id)
            case ag.ToolCallResultEvent():
                self._own_result(event)
            case ag.StateSnapshotEvent():
                self._thread.state = event.snapshot
            case ag.StateDeltaEvent():
                self._thread.amend([step.model_dump(by_alias=True) for step in event.delta])
            case ag.CustomEvent(name="on_interrupt"):
                # All that ag-ui-langgraph says of an interrupt by default. It is no success.
                self._paused_by_custom_event = True

    def _chunk(
        self,
        kind: str,
        item_id: str | None,
        event: ag.TextMessageChunkEvent | ag.ReasoningMessageChunkEvent | ag.ToolCallChunkEvent,
    ) -> None:
        lane = event.subagent_run_id
        if item_id is None:
            lanes = [each for each, (open_kind, _) in self._chunked.items() if open_kind == kind]
            if lane not in lanes and (lane or len(lanes) != 1):
                raise malformed(f"a chunk names no {kind}, and continues none")
            item_id = self._chunked[lane if lane in lanes else lanes[0]][1]
        elif (kind, item_id) not in self._chunked.values():
            self._close_lane(lane)
            self._start(kind, item_id, event)
            self._chunked[lane] = kind, item_id
        self._extend(kind, item_id, event.delta or "")

    def _close_lane(self, lane: str | None) -> None:
        if key := self._chunked.pop(lane, None):
            self._close(*key)

    def _close_chunks(self) -> None:
        for lane in list(self._chunked):
            self._close_lane(lane)

    def _start(self, kind: str, item_id: str, event: ag.Event) -> None:
        """A message or call that was closed may be opened again, and goes on where it was."""
        if (kind, item_id) in self._open:
            raise malformed(f"a {kind} was opened twice")
        self._count(items=1)
        if isinstance(event, ag.ToolCallStartEvent | ag.ToolCallChunkEvent):
            call = self._start_call(item_id, event)
            self._open[kind, item_id] = _Open(call, [call.function.arguments])
            return
        lane, message = getattr(event, "subagent_run_id", None), None
        if kind == _REASONING:
            message = self._held(ag.ReasoningMessage(id=item_id, content="", subagent_run_id=lane))
        elif getattr(event, "role", None) in (None, "assistant"):
            message = self._held(ag.AssistantMessage(id=item_id, subagent_run_id=lane))
        self._open[kind, item_id] = _Open(message, [(message and message.content) or ""])

    def _start_call(
        self, call_id: str, event: ag.ToolCallStartEvent | ag.ToolCallChunkEvent
    ) -> ag.ToolCall:
        if call_id in self.started and call_id not in self._answered:
            return self.started[call_id]
        if event.tool_call_name is None:
            raise malformed("a tool call's first chunk names no tool")
        self._answered.discard(call_id)
        function = ag.FunctionCall(name=event.tool_call_name, arguments="")
        call = ag.ToolCall(id=call_id, function=function)
        self.started[call_id] = self._calls[call_id] = call
        parent_id, lane = event.parent_message_id or ids.new_id(), event.subagent_run_id
        parent = self._held(ag.AssistantMessage(id=parent_id, subagent_run_id=lane))
        assert isinstance(parent, ag.AssistantMessage)
        parent.tool_calls = parent.tool_calls or []
        parent.tool_calls.append(call)
        return call

    def _held(self, fresh: _Said) -> _Said:
        """The thread's copy of the message, which is this one if it has none from this response."""
        if fresh.id in self._known or (
            (held := self._thread.messages.get(fresh.id)) and held.role != fresh.role
        ):
            # An id that is used again must not rewrite what was said before.
            fresh.id += f"-{len(self._earlier_runs)}-{fresh.role}"
        held = self._thread.messages.setdefault(fresh.id, fresh)
        return held if isinstance(held, type(fresh)) else fresh

    def _extend(self, kind: str, item_id: str, piece: str) -> None:
        item, pieces = self._opened(kind, item_id)
        if not (item and piece):
            return
        self._count(len(piece))
        pieces.append(piece)
        if isinstance(item, ag.AssistantMessage) and not item.subagent_run_id:
            self._speech.say(piece if self._speaking in ("", item.id) else f"\n\n{piece}")
            self._speaking = item.id

    def _close(self, kind: str, item_id: str) -> None:
        item, pieces = self._opened(kind, item_id)
        del self._open[kind, item_id]
        if isinstance(item, ag.ToolCall):
            item.function.arguments = values.storable("".join(pieces))
            # A snapshot may have replaced it, with the arguments so far, while it was open.
            if self._calls[item_id] is not item and (
                twin := self._thread.unanswered().get(item_id)
            ):
                twin.function.arguments = item.function.arguments
        elif item:
            item.content = values.storable("".join(pieces))
            # A snapshot may have replaced it, or left it out, while it was open.
            held = self._thread.messages.setdefault(item.id, item)
            if isinstance(held, type(item)):
                held.content = item.content

    def _opened(self, kind: str, item_id: str) -> _Open:
        if (kind, item_id) not in self._open:
            raise malformed(f"a {kind} was continued or ended while it was not open")
        return self._open[kind, item_id]

    def _own_result(self, event: ag.ToolCallResultEvent) -> None:
        taken = event.message_id in self._thread.messages
        message = ag.ToolMessage(
            id=ids.new_id() if taken else event.message_id,
            tool_call_id=event.tool_call_id,
            content=event.content,
            subagent_run_id=event.subagent_run_id,
        )
        self._thread.add(message)
        if message.tool_call_id in self._answered:
            # A repeat is not shown, but it is kept.
            self._count(items=1)
        self._record(message)

    def _record(self, result: ag.ToolMessage) -> None:
        """The agent ran this tool itself, so it is only shown, under a name none of ours has."""
        if result.tool_call_id in self._answered:
            return
        self._answered.add(result.tool_call_id)
        text = result.content
        if not isinstance(text, str):
            text = "".join(part.text for part in text if part.type == "text")
        content = values.cut(self._hide(text), _MAX_SHOWN)
        call = self._calls.get(result.tool_call_id)
        call_id, tool = ids.new_id(), own_name(call, self._hide)
        arguments = values.to_struct(own_arguments(call, self._hide))
        self._count(len(content) + arguments.ByteSize(), items=1)
        self._speech.flush()
        called = runs_pb2.ToolCall(call_id=call_id, tool=tool, arguments=arguments)
        self._turn.emit(runs_pb2.RunEvent(tool_call=called))
        failed = bool(result.error)
        shown = runs_pb2.ToolResult(call_id=call_id, tool=tool, content=content, is_error=failed)
        self._turn.emit(runs_pb2.RunEvent(tool_result=shown))

    def _count(self, characters: int = 0, items: int = 0) -> None:
        self._characters += characters
        self._items += items
        if self._items > MAX_ITEMS:
            raise too_large("a response", MAX_ITEMS, "messages and calls")
        if self._characters > MAX_OUTPUT:
            raise too_large("text and tool calls", MAX_OUTPUT, "characters")


def own_name(call: ag.ToolCall | None, hide: Hider) -> str:
    return f"remote:{hide(call.function.name)[:64] if call else 'unknown'}"


def own_arguments(call: ag.ToolCall | None, hide: Hider) -> dict[str, object]:
    """For showing. Those that are long, or are no JSON object, are shown as text."""
    text = values.cut(hide(call.function.arguments), _MAX_SHOWN) if call else ""
    try:
        parsed = json.loads(text or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"text": text}
