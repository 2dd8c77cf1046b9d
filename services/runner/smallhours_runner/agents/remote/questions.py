"""A remote agent's interrupts: what it stops to ask, as calls that its run parks on."""

import json
from datetime import UTC, datetime

from ag_ui import core as ag

from smallhours.runner.v1 import runs_pb2
from smallhours_runner.agents.remote.hiding import Hider
from smallhours_runner.agents.remote.reading import own_arguments, own_name
from smallhours_runner.agents.remote.thread import Thread
from smallhours_runner.tools import values
from smallhours_runner.turn import Answer

_MAX_SCHEMA = 30_000


def wording(interrupt: ag.Interrupt, hide: Hider) -> str:
    return hide(interrupt.message or interrupt.reason)[:2000]


def ask(call_id: str, interrupt: ag.Interrupt, thread: Thread, hide: Hider) -> runs_pb2.PendingCall:
    """A yes or no is an approval. The user's client answers anything else."""
    call = thread.unanswered().get(interrupt.tool_call_id or "")
    schema = interrupt.response_schema or {}
    fields = schema.get("properties")
    approves = (isinstance(fields, dict) and "approved" in fields) or (call and not schema)
    shown = own_arguments(call, hide)
    if schema and not approves and len(text := hide(json.dumps(schema))) <= _MAX_SCHEMA:
        shown["response_schema"] = json.loads(text)
    return runs_pb2.PendingCall(
        call_id=call_id,
        tool=own_name(call, hide) if call else "remote:question",
        arguments=values.to_struct(shown),
        kind=runs_pb2.PENDING_KIND_APPROVAL if approves else runs_pb2.PENDING_KIND_CLIENT_TOOL,
        summary=f"The agent asks: {wording(interrupt, hide)}",
    )


def answer(interrupt: ag.Interrupt, given: Answer, now: datetime) -> ag.ResumeEntry:
    approval = given.call.kind == runs_pb2.PENDING_KIND_APPROVAL
    if _has_expired(interrupt, now) or not (approval or given.ok):
        return ag.ResumeEntry(interrupt_id=interrupt.id, status="cancelled")
    payload: object = given.content
    if approval:
        payload = {"approved": given.ok} | ({"reason": given.content} if given.content else {})
    elif (interrupt.response_schema or {}).get("type") != "string":
        payload = _as_json(given.content)
    return ag.ResumeEntry(interrupt_id=interrupt.id, status="resolved", payload=payload)


def _as_json(text: str) -> object:
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def _has_expired(interrupt: ag.Interrupt, now: datetime) -> bool:
    try:
        expiry = datetime.fromisoformat(interrupt.expires_at or "")
    except ValueError:
        return False
    return expiry.replace(tzinfo=expiry.tzinfo or UTC) <= now
