"""The tools of one turn. Every kind of agent calls them through here.

A call is authorized, checked against the agent's grants at that moment, audited and only then
run. The audit entry is committed first, so a runner that dies mid-call leaves a trace.
"""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from smallhours.runner.v1 import runs_pb2
from smallhours.service import audit
from smallhours.service.db import Connection
from smallhours.service.loops import patiently
from smallhours.tool_definition import Definition, ToolError
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER
from smallhours_runner.tools import actions, binding, catalogue, values
from smallhours_runner.tools.catalogue import Entry
from smallhours_runner.tools.connectors import Unusable
from smallhours_runner.tools.definitions import AUTOMATIC
from smallhours_runner.turn import Answer, Result, Stop, Turn, failure

T = TypeVar("T")

MAX_ARGUMENTS = 1_000_000
# Room for a client tool's whole result. Built-in tools and connectors cut theirs shorter.
_MAX_RESULT = 100_000
_UNREADABLE = (
    f"The arguments are not one valid JSON object of at most {MAX_ARGUMENTS:,} characters."
    " If your output limit cut them short, send less at a time."
)


class Call(NamedTuple):
    id: str  # unique in the run
    tool: str
    arguments: str  # JSON, as the agent sent it


class Outcome(NamedTuple):
    content: str
    is_error: bool = False


class Toolbox:
    def __init__(self, turn: Turn, granted: Mapping[str, Entry]) -> None:
        self._turn = turn
        self._granted = granted
        objections = {name: binding.objection(turn.job, name, granted[name]) for name in granted}
        self.tools: list[Definition] = [granted[n].definition for n in granted if not objections[n]]
        # Granted to the agent and out of this run's reach, each with the reason.
        self.withheld = {name: why for name, why in objections.items() if why}
        # Errors left standing, by what would make each good: a connector's id for a success on
        # that connector, an automatic tool's name for that tool's, and "" for any other success.
        self._faults: dict[str, str] = {}
        # By tool, this batch's error with its remedy, or None once one call of the tool has worked.
        self._batch: dict[str, tuple[str, str] | None] = {}

    @classmethod
    async def open(cls, turn: Turn) -> "Toolbox":
        job = turn.job
        if not turn.agent.tools and not job.unattended:
            return cls(turn, {})
        pool = turn.runtime.db.pool
        granted = await patiently(
            lambda: catalogue.granted(pool, turn.agent, job.user_id, automatic=job.unattended)
        )
        return cls(turn, granted)

    def begin_batch(self) -> None:
        """Calls made at one go are no recovery from each other: the agent had seen no error yet."""
        self._faults.update(filter(None, self._batch.values()))
        self._batch.clear()

    async def call(self, call: Call) -> Outcome | runs_pb2.PendingCall:
        """Runs the call, denies it, or gives what to park on. One that ends the run raises Stop."""
        call = call._replace(tool=values.storable(call.tool[:100]))
        arguments = _parse(call.arguments)
        shown = values.to_struct(arguments or {})
        called = runs_pb2.ToolCall(call_id=call.id, tool=call.tool, arguments=shown)
        self._turn.emit(runs_pb2.RunEvent(tool_call=called))
        entry = await self._admit(call, answered=False)
        if isinstance(entry, Outcome):
            return entry
        if arguments is None:
            return self._failed(call, ToolError(_UNREADABLE))
        if not self._parks(entry):
            return await self._run(call, entry, arguments, None)
        pending = runs_pb2.PendingCall(call_id=call.id, tool=call.tool, arguments=shown)
        if entry.by_client:
            pending.kind = runs_pb2.PENDING_KIND_CLIENT_TOOL
            pending.summary = f"Run {call.tool} in the client."
            return pending
        try:
            pending.MergeFrom(await actions.preview(self._turn, entry, arguments))
        except ToolError as error:
            return self._failed(call, error)
        pending.kind = runs_pb2.PENDING_KIND_APPROVAL
        return pending

    async def resume(self, call: Call, answer: Answer) -> Outcome:
        """Finishes a call that the run parked on."""
        if answer.call.kind == runs_pb2.PENDING_KIND_CLIENT_TOOL:
            return self._report(call, answer.content, is_error=not answer.ok)
        if not answer.ok:
            self._turn.denied_tools.append(call.tool)
            note = f" They said: {answer.content}" if answer.content else ""
            return self._report(call, f"The user denied this call.{note}", is_error=True)
        entry = await self._admit(call, answered=True)
        if isinstance(entry, Outcome):
            return entry
        return await self._run(call, entry, _parse(call.arguments) or {}, answer.call)

    def conclude(self, text: str, *, quiet: bool = False) -> Result:
        """The turn's result. With nobody there to read an apology, an error left standing fails."""
        self.begin_batch()
        if self._turn.job.unattended and self._faults:
            fault = list(self._faults.values())[-1][:500]
            said = f" The agent said: {text}" if text.strip() else ""
            return failure("TOOL_FAILED", f"{fault}{said}", CAUSE_OWNER)
        return Result(message=text, quiet=quiet)

    def _parks(self, entry: Entry) -> bool:
        return entry.by_client or binding.must_ask(self._turn.job, entry)

    async def _admit(self, call: Call, *, answered: bool) -> Entry | Outcome:
        turn, job = self._turn, self._turn.job

        async def decide(conn: Connection) -> Entry | str:
            now = await catalogue.granted(conn, turn.agent, job.user_id, automatic=job.unattended)
            entry = binding.still_granted(call.tool, self._granted, now)
            objection = binding.objection(job, call.tool, entry)
            if entry and not objection:
                asks = self._parks(entry) and not answered
                await _audit(turn, conn, "tool.ask" if asks else "tool.call", {call.tool: entry})
                return entry
            await _audit(turn, conn, "tool.deny", {call.tool: entry})
            return f"Denied. {objection}"

        decision = await _authorized(turn, decide)
        if not isinstance(decision, str):
            return decision
        turn.denied_tools.append(call.tool)
        return self._report(call, decision, is_error=True)

    async def _run(
        self,
        call: Call,
        entry: Entry,
        arguments: dict[str, Any],
        approved: runs_pb2.PendingCall | None,
    ) -> Outcome:
        connector = entry.remote.connector_id if entry.remote else ""
        try:
            content = await actions.run(self._turn, call.id, entry, arguments, approved)
        except ToolError as error:
            return self._failed(call, error, connector if isinstance(error, Unusable) else "")
        for made_good in (call.tool,) if call.tool in AUTOMATIC else ("", connector):
            self._faults.pop(made_good, None)
        self._batch[call.tool] = None
        outcome = self._report(call, content)
        if call.tool == "finish_quietly":
            raise Stop(self.conclude("", quiet=True))
        if call.tool == "declare_failure":
            raise Stop(failure("AGENT_DECLARED_FAILURE", arguments["reason"], CAUSE_OWNER))
        return outcome

    def _failed(self, call: Call, error: ToolError, connector: str = "") -> Outcome:
        if not isinstance(error, actions.Absent):
            remedy = call.tool if call.tool in AUTOMATIC else connector
            self._batch.setdefault(call.tool, (remedy, f"{call.tool} failed: {error}"))
        return self._report(call, str(error), is_error=True)

    def _report(self, call: Call, content: str, *, is_error: bool = False) -> Outcome:
        content = values.storable(values.cut(content, _MAX_RESULT))
        result = runs_pb2.ToolResult(
            call_id=call.id, tool=call.tool, content=content, is_error=is_error
        )
        if call.tool == "read_channel" and not is_error:
            result.content = actions.cite(content)
        self._turn.emit(runs_pb2.RunEvent(tool_result=result))
        return Outcome(content, is_error)


async def ask_leave(turn: Turn, summary: str) -> None:
    """For a built-in agent that does its tools' work itself: returns if it may use them all.

    Otherwise it raises `Stop`, to fail the run or to park it. After an answer, call it again.
    """
    job = turn.job

    async def decide(conn: Connection) -> tuple[dict[str, str], list[str]]:
        granted = await catalogue.granted(conn, turn.agent, job.user_id)
        objections = {
            name: why
            for name in turn.agent.tools
            if (why := binding.objection(job, name, granted.get(name)))
        }
        objections |= {a.call.tool: "The user denied it." for a in job.answers if not a.ok}
        approved = {answer.call.tool for answer in job.answers}
        to_ask = [n for n, e in granted.items() if binding.must_ask(job, e) and n not in approved]
        action = "tool.deny" if objections else "tool.ask" if to_ask else "tool.call"
        await _audit(
            turn, conn, action, {n: granted.get(n) for n in objections or to_ask or granted}
        )
        return objections, to_ask

    objections, to_ask = await _authorized(turn, decide)
    if objections:
        turn.denied_tools.extend(objections)
        detail = f"{job.agent_id} needs {', '.join(objections)}. {' '.join(objections.values())}"
        raise Stop(failure("TOOL_DENIED", detail, CAUSE_OWNER))
    if to_ask:
        kind = runs_pb2.PENDING_KIND_APPROVAL
        pending = [
            runs_pb2.PendingCall(call_id=n, tool=n, kind=kind, summary=summary) for n in to_ask
        ]
        raise Stop(Result(runs_pb2.RUN_STATE_PARKED, pending=pending, checkpoint=b"asked"))


async def _authorized(turn: Turn, decide: Callable[[Connection], Awaitable[T]]) -> T:
    """After an outage it starts over, since the run may have been stopped in the meantime."""

    async def attempt() -> T:
        await turn.authorize()
        async with turn.fenced() as conn:
            return await decide(conn)

    return await patiently(attempt)


async def _audit(
    turn: Turn, conn: Connection, action: str, tools: Mapping[str, Entry | None]
) -> None:
    caller = turn.job.principal()
    entries = [
        audit.Entry(
            caller,
            action,
            name,
            details={"agent_id": turn.job.agent_id}
            | ({"effect": "write" if entry.definition.writes else "read"} if entry else {}),
        )
        for name, entry in tools.items()
    ]
    await audit.record(turn.runtime.db, conn, *entries)


def _parse(arguments: str) -> dict[str, Any] | None:
    if len(arguments) > MAX_ARGUMENTS:
        return None
    try:
        parsed = json.loads(arguments.strip() or "{}")
        # Only a full encoding finds the lone surrogates and NaNs that no tool can be sent.
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return {} if parsed is None else parsed if isinstance(parsed, dict) else None
