"""One AG-UI request over HTTP, and its server-sent events. Nothing here is ever tried twice."""

import asyncio
import codecs
import contextlib
import io
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from ipaddress import ip_network

import aiohttp
from ag_ui.core import Event, EventType
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import StreamWriter
from pydantic import TypeAdapter, ValidationError

from smallhours.type.v1.cause_pb2 import CAUSE_PLATFORM
from smallhours_runner.agents.remote.faults import Fault, malformed, too_large
from smallhours_runner.tools import net

MAX_EVENT = 8_000_000
MAX_STREAM = 128_000_000
MAX_ENTRIES = 50_000
_MAX_ERROR_BODY = 64_000
_MAX_ERRORS = 10_000
# An administrator chose the URL, so it may be private.
_ANYWHERE = ip_network("0.0.0.0/0"), ip_network("::/0")
_TIMEOUT = aiohttp.ClientTimeout(connect=10)
_EVENT = TypeAdapter[Event](Event)
_TYPES = frozenset(kind.value for kind in EventType)
_OUTCOMES = ("success", "interrupt", "cancelled")
# The protocol's own lists, as against those in a state or another free value.
_LISTS = frozenset(
    {"messages", "content", "toolCalls", "tool_calls", "tools", "context", "resume", "delta"}
    | {"patch", "usage", "interrupts", "interruptIds", "interrupt_ids"}
    | {"pendingToolCallIds", "pending_tool_call_ids"}
)


class _Body(aiohttp.BytesIOPayload):
    """Remembers its connection, which aiohttp gives to nothing else before an answer."""

    _transport: asyncio.Transport | None = None

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        assert isinstance(writer, StreamWriter)
        if writer.transport and not writer.transport.get_extra_info("sslcontext"):
            self._transport = writer.transport
        await super().write_with_length(writer, content_length)

    def hang_up(self) -> None:
        """Closing waits until all is sent, and without TLS it waits for ever on a frozen agent."""
        if self._transport:
            self._transport.abort()


async def exchange(url: str, headers: Mapping[str, str], body: bytes) -> AsyncGenerator[Event]:
    """The events, until the stream ends or breaks. Closing this closes the connection."""
    headers = {"Content-Type": "application/json", "Accept": "text/event-stream", **headers}
    payload = _Body(io.BytesIO(body))
    try:
        async with (
            net.open_session(_ANYWHERE) as session,
            session.post(
                url, data=payload, headers=headers, allow_redirects=False, timeout=_TIMEOUT
            ) as reply,
        ):
            await _check(reply)
            _end_with_connection(reply)
            # A break matters only before the run has finished, and the reader knows if it had.
            with contextlib.suppress(aiohttp.ClientError):
                async for data in _payloads(reply.content):
                    if event := _parse(data):
                        yield event
    except aiohttp.ClientError as error:
        # Its text holds the URL, which only administrators may see.
        problem = f"could not be reached, or gave no answer ({type(error).__name__})."
        raise Fault("REMOTE_UNREACHABLE", problem) from None
    finally:
        payload.hang_up()


def _end_with_connection(reply: aiohttp.ClientResponse) -> None:
    """After a broken HTTP chunk, aiohttp drops the connection and leaves its reader waiting."""

    def end(closed: asyncio.Future[None] | None = None) -> None:
        if closed and not closed.cancelled():
            closed.exception()  # Or asyncio logs it as never retrieved.
        if not reply.content.is_eof():
            reply.content.feed_eof()

    if reply.connection and (protocol := reply.connection.protocol) is not None:
        if closed := protocol.closed:
            closed.add_done_callback(end)
        else:
            end()


async def _check(reply: aiohttp.ClientResponse) -> None:
    status = reply.status
    if status in (401, 403):
        problem = f"refused the credential (HTTP {status}). Tell an administrator."
        raise Fault("REMOTE_REFUSED", problem, CAUSE_PLATFORM)
    if 300 <= status < 400:
        problem = f"redirects (HTTP {status}). An administrator has to register the final URL."
        raise Fault("REMOTE_REFUSED", problem, CAUSE_PLATFORM)
    if status != 200:
        raise Fault("REMOTE_ERROR", f"answered HTTP {status}: {await _reason(reply)}")
    if reply.content_type != "text/event-stream":
        raise malformed("its answer's Content-Type is not text/event-stream")


async def _reason(reply: aiohttp.ClientResponse) -> str:
    """A whole body or none, since part of one could end in part of a credential."""
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        try:
            await asyncio.wait_for(reply.content.readexactly(_MAX_ERROR_BODY), 2)
        except asyncio.IncompleteReadError as whole:
            if said := whole.partial.decode(errors="replace").split():
                return " ".join(said)
    return "no reason given"


async def _payloads(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Each event's data. One that the stream ends in the middle of is dropped."""
    line, data = bytearray(), bytearray()
    async for chunk in stream.iter_any():
        if stream.total_bytes > MAX_STREAM:
            raise too_large("a stream", MAX_STREAM)
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                if line.startswith((b"data:", codecs.BOM_UTF8 + b"data:")):
                    data += line.partition(b":")[2] + b"\n"
                elif not line.strip(b"\r"):
                    if data.strip():
                        yield bytes(data)
                    data.clear()
                line.clear()
            line += piece
            if len(line) + len(data) > MAX_EVENT:
                raise too_large("an event", MAX_EVENT)
        # Buffered data never waits, and other runs need the loop.
        await asyncio.sleep(0)


def _parse(data: bytes) -> Event | None:
    """What a later version added is left out, and a wrong value of this version's is fatal."""
    if data.strip() == b"[DONE]":  # How servers that also speak OpenAI's protocol sign off.
        return None
    try:
        raw = json.loads(data)
    except (ValueError, RecursionError):
        raise malformed("an event is not JSON") from None
    if not isinstance(raw, dict) or not isinstance(kind := raw.get("type"), str):
        raise malformed("an event has no type")
    if kind not in _TYPES:
        return None
    match raw.get("outcome"):
        case {"type": str(named)} if kind == "RUN_FINISHED" and named not in _OUTCOMES:
            del raw["outcome"]
    _count_entries(raw)
    try:
        return _EVENT.validate_python(raw)
    except ValidationError as error:
        # Reading one error builds them all, at over a kilobyte each.
        if error.error_count() > _MAX_ERRORS:
            raise malformed(f"{kind} has {error.error_count():,} wrong values") from None
        first = error.errors()[0]
        raise malformed(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _count_entries(raw: dict[str, object]) -> None:
    """Validating takes up to 2 KB for a wrong entry, which takes 2 bytes to send."""
    holders = [raw, raw.get("input"), raw.get("outcome")]
    entries = 0
    while holders:
        if isinstance(holder := holders.pop(), dict):
            for name in holder.keys() & _LISTS:
                if isinstance(listed := holder[name], list):
                    if (entries := entries + len(listed)) > MAX_ENTRIES:
                        raise too_large("an event", MAX_ENTRIES, "list entries")
                    holders += listed
