"""A remote agent's turn: ask it, run those of our tools that it calls, and send it the results.

One run is one AG-UI thread. The price is held before the first request, and settled when the run
ends or first parks.
"""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ag_ui import core as ag
from pydantic import TypeAdapter, ValidationError

from smallhours.runner.v1 import runs_pb2
from smallhours.service import ids
from smallhours.service.cipher import Undecryptable
from smallhours.service.loops import patiently
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER, CAUSE_PLATFORM
from smallhours_runner.agents import briefing, calls, remote_tokens
from smallhours_runner.agents.remote import questions, wire
from smallhours_runner.agents.remote.faults import Fault, malformed, too_large
from smallhours_runner.agents.remote.hiding import Hider
from smallhours_runner.agents.remote.reading import Reading
from smallhours_runner.agents.remote.thread import MAX_THREAD, Thread
from smallhours_runner.credits import holds
from smallhours_runner.tools.toolbox import Call, Toolbox
from smallhours_runner.turn import Job, Result, Stop, Turn, failure

# How long a response may stay open after its run's end, in which it can still report an error.
LINGER_SECONDS = 2.0
_SYSTEM_ID = "smallhours-instructions"
_CANCELLED = Result(
    runs_pb2.RUN_STATE_CANCELLED, reason="REMOTE_CANCELLED", detail="The remote agent stopped it."
)
_KEY_MISSING = failure(
    "KEY_MISSING",
    "The agent's remote_token was stored under a key that is no longer in"
    " SMALLHOURS_CONNECTOR_KEYS. An administrator has to store it again.",
    CAUSE_PLATFORM,
)


@dataclass
class _Progress:
    """All that a parked run needs to go on. Its JSON is the checkpoint."""

    instructions: str
    thread: Thread
    # Each request's AG-UI run id.
    requests: list[str] = field(default_factory=list)
    # The agent's id for each call that we have taken up, by ours.
    call_ids: dict[str, str] = field(default_factory=dict)
    batch: calls.Batch = field(default_factory=calls.Batch)
    # By the id of the pending call that asks each.
    interrupts: dict[str, ag.Interrupt] = field(default_factory=dict)


_CHECKPOINT, _INPUT = TypeAdapter(_Progress), TypeAdapter(ag.RunAgentInput)


async def run(turn: Turn) -> Result:
    job, runtime = turn.job, turn.runtime
    try:
        token = await patiently(
            lambda: remote_tokens.find(runtime.db.pool, runtime.cipher, turn.agent)
        )
    except Undecryptable:
        return _KEY_MISSING
    box = await Toolbox.open(turn)
    progress = _recall(job.checkpoint) if job.checkpoint else await _begin(turn, box)
    talk = _Talk(turn, box, progress, token)
    # A run parks only after output, so one that resumes has paid.
    hold = await holds.take(turn, 0 if job.checkpoint else turn.agent.price_micros)
    try:
        return await talk.run()
    except Fault as fault:
        return failure(fault.reason, talk.hide(f"The remote agent {fault}")[:500], fault.cause)
    finally:
        await holds.settle(turn, hold, hold.micros if talk.had_output else 0)


async def _begin(turn: Turn, box: Toolbox) -> _Progress:
    instructions, history, prompt = await briefing.compose(turn, box)
    thread = Thread()
    for by_agent, text in (*history, (False, prompt)):
        kind = ag.AssistantMessage if by_agent else ag.UserMessage
        thread.add(kind(id=ids.new_id(), content=text))
    return _Progress(instructions, thread)


def _recall(checkpoint: bytes) -> _Progress:
    try:
        return _CHECKPOINT.validate_python(json.loads(checkpoint))
    except ValidationError:
        raise Stop(calls.AGENT_CHANGED) from None


class _Talk:
    def __init__(self, turn: Turn, box: Toolbox, progress: _Progress, token: str) -> None:
        self._turn, self._box, self._progress = turn, box, progress
        self._headers = {"X-Smallhours-Token": token} if token else {}
        if bearer := turn.job.grant or token:
            self._headers["Authorization"] = f"Bearer {bearer}"
        self.hide = Hider(turn.job.grant, token)
        self.had_output = False

    async def run(self) -> Result:
        try:
            return await self._converse()
        except RecursionError:
            raise malformed("a value is nested too deeply") from None

    async def _converse(self) -> Result:
        progress, limit = self._progress, self._turn.agent.limits.model_requests
        resume = await self._take_answers()
        while len(progress.requests) < limit:
            self._add_results()
            reading = await self._request(resume)
            outcome, resume = reading.finish().outcome, []
            if isinstance(outcome, ag.RunFinishedCancelledOutcome):
                return _CANCELLED
            interrupts = outcome.interrupts if outcome and outcome.type == "interrupt" else []
            pending = self._ask(interrupts)
            progress.batch = calls.Batch(self._our_calls(reading, interrupts))
            if not (progress.batch.calls or pending):
                reply = reading.reply()
                self.had_output |= bool(reply.strip())
                return self._box.conclude(reply)
            self.had_output = True
            if pending := [*await progress.batch.run(self._box), *pending]:
                checkpoint = self.hide(_encode(_CHECKPOINT, progress)).encode()
                return Result(runs_pb2.RUN_STATE_PARKED, pending=pending, checkpoint=checkpoint)
        return calls.request_limit(limit)

    async def _take_answers(self) -> list[ag.ResumeEntry]:
        answers = {answer.call.call_id: answer for answer in self._turn.job.answers}
        await self._progress.batch.resume(self._box, answers)
        now, asked = datetime.now(UTC), self._progress.interrupts
        return [questions.answer(asked[call_id], answers[call_id], now) for call_id in asked]

    def _add_results(self) -> None:
        progress = self._progress
        for call in progress.batch.calls:
            content, is_error = progress.batch.outcomes[call.id]
            progress.thread.add(
                ag.ToolMessage(
                    id=ids.new_id(),
                    tool_call_id=progress.call_ids[call.id],
                    content=content,
                    error=content if is_error else None,
                )
            )

    async def _request(self, resume: list[ag.ResumeEntry]) -> Reading:
        turn, progress = self._turn, self._progress
        reading = Reading(turn, self.hide, progress.thread, set(progress.requests))
        progress.requests.append(ids.new_id())
        body = _encode(_INPUT, self._input(resume)).encode()
        await turn.authorize()
        events = wire.exchange(turn.agent.remote_url, self._headers, body)
        try:
            async with contextlib.aclosing(events), asyncio.timeout(None) as linger:
                async for event in events:
                    reading.take(event)
                    if bool(reading.ending) != bool(linger.when()):
                        soon = asyncio.get_running_loop().time() + LINGER_SECONDS
                        linger.reschedule(soon if reading.ending else None)
        except TimeoutError:
            pass
        finally:
            self.had_output |= reading.had_output
        return reading

    def _input(self, resume: list[ag.ResumeEntry]) -> ag.RunAgentInput:
        progress = self._progress
        progress.thread.messages.pop(_SYSTEM_ID, None)
        # Twice, because some frameworks drop a client's system message, and others its context.
        system = ag.SystemMessage(id=_SYSTEM_ID, content=progress.instructions)
        return ag.RunAgentInput(
            thread_id=self._turn.job.id,
            run_id=progress.requests[-1],
            protocol_version=ag.PROTOCOL_VERSION,
            state=progress.thread.state,
            messages=[system, *progress.thread.messages.values()],
            tools=[
                ag.Tool(name=tool.name, description=tool.description, parameters=tool.parameters)
                for tool in self._box.tools
            ],
            context=[ag.Context(description="Instructions", value=progress.instructions)],
            forwarded_props={"smallhours": _about(self._turn.job)},
            resume=resume or None,
        )

    def _ask(self, interrupts: list[ag.Interrupt]) -> list[runs_pb2.PendingCall]:
        if interrupts and self._turn.job.unattended:
            asked = questions.wording(interrupts[0], self.hide)
            problem = f"stopped to ask, and nobody is present to answer: {asked}"
            raise Fault("REMOTE_NEEDS_INPUT", problem, CAUSE_OWNER)
        if len(interrupts) > calls.MOST_CALLS:
            raise too_large("a list", calls.MOST_CALLS, "interrupts")
        progress = self._progress
        progress.interrupts = {ids.new_id(): interrupt for interrupt in interrupts}
        return [
            questions.ask(call_id, interrupt, progress.thread, self.hide)
            for call_id, interrupt in progress.interrupts.items()
        ]

    def _our_calls(self, reading: Reading, interrupts: list[ag.Interrupt]) -> list[Call]:
        """Those that the agent left unanswered. The toolbox denies any that were not offered."""
        thread, call_ids = self._progress.thread, self._progress.call_ids
        offered = {tool.name for tool in self._box.tools}
        thread.restore([c for c in reading.left_open() if c.function.name in offered])
        taken_up, used = set(call_ids.values()), set(call_ids)
        asked_about = {interrupt.tool_call_id for interrupt in interrupts}
        said = [message for message in thread.since_prompt() if message.role == "assistant"]
        current = {call.id for message in said for call in message.tool_calls or ()}
        ours = []
        for call in thread.unanswered().values():
            # An agent with a memory restates earlier runs, with the calls that they ended on.
            if call.id not in current and call.id not in reading.started:
                continue
            # A snapshot that restates an old call without its result must not run it again.
            if call.id in taken_up and call.id not in reading.started:
                continue
            # A paused agent still means to run its own tools.
            if interrupts and (call.id in asked_about or call.function.name not in offered):
                continue
            call_id, function = calls.claim_id(self.hide(call.id), used), call.function
            call_ids[call_id] = call.id
            ours.append(Call(call_id, self.hide(function.name), self.hide(function.arguments)))
        return ours


def _about(job: Job) -> dict[str, object]:
    about: dict[str, object] = {
        "userId": job.user_id,
        "agentId": job.agent_id,
        "channelId": job.channel_id,
        "runId": job.id,
        "unattended": job.unattended,
        "timeZone": job.time_zone or "UTC",
        "labels": json.loads(job.labels_json or "{}"),
    }
    if job.unattended:
        due = datetime.fromtimestamp(job.due_micros / 1e6, UTC)
        about |= {"scheduleId": job.schedule_id, "dueTime": due.isoformat()}
    return about


def _encode(adapter: TypeAdapter[Any], value: object) -> str:
    """By way of `json`, which unlike pydantic can write half of a surrogate pair."""
    try:
        text = json.dumps(adapter.dump_python(value, by_alias=True))
    except (ValueError, RecursionError):
        raise malformed("a value is nested too deeply") from None
    if len(text) > MAX_THREAD:
        raise too_large("a conversation and state", MAX_THREAD)
    return text
