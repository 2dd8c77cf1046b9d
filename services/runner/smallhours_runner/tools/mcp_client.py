"""Talks to a connector over streamable HTTP. It is slow to import: load it with `late`.

Each call has a session of its own, so that no cookie or state passes between users. The SDK
follows a redirect only within the server's origin, so a token goes nowhere else.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, EmbeddedResource, TextContent, TextResourceContents

from smallhours.tool_definition import Definition, ToolError
from smallhours_runner.tools.connectors import Unusable
from smallhours_runner.tools.values import storable, without

T = TypeVar("T")

CALL_SECONDS = 120
MAX_BYTES = 2_000_000
_LIST_SECONDS = 20
_MOST_PAGES = 50
_MAX_ERROR = 4000
_TLS = httpx2.create_ssl_context()


class _Bounded(httpx2.AsyncByteStream):
    """The SDK would read a JSON answer whole, however large."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.size = 0

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self.size += len(chunk)
            if self.size > MAX_BYTES:
                raise httpx2.StreamError("the answer is too large")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def list_tools(url: str, token: str) -> list[Definition]:
    async def work(client: Client) -> list[Definition]:
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                return [
                    Definition(t.name, storable(t.description or ""), t.input_schema, writes=True)
                    for t in tools
                ]
        raise ToolError(f"The server's list of tools has more than {_MOST_PAGES} pages.")

    return await _in_session(url, token, _LIST_SECONDS, work)


async def call_tool(url: str, token: str, name: str, arguments: dict[str, Any]) -> str:
    result = await _in_session(url, token, CALL_SECONDS, lambda c: c.call_tool(name, arguments))
    text = without(_text(result), token)
    if result.is_error:
        raise ToolError(text[:_MAX_ERROR] or "The tool failed and gave no reason.")
    return text


async def _in_session(
    url: str, token: str, seconds: float, work: Callable[[Client], Awaitable[T]]
) -> T:
    # The SDK gives the same error for every HTTP status.
    statuses: list[int] = []
    bodies: list[_Bounded] = []

    async def observe(response: httpx2.Response) -> None:
        response.stream = body = _Bounded(response.stream)
        bodies.append(body)
        if response.request.method == "POST":
            statuses.append(response.status_code)

    try:
        async with (
            asyncio.timeout(seconds),
            httpx2.AsyncClient(
                # Uncompressed, so that the bytes counted are the bytes kept.
                headers={"Accept-Encoding": "identity"}
                | ({"Authorization": f"Bearer {token}"} if token else {}),
                verify=_TLS,
                timeout=httpx2.Timeout(seconds, connect=10),
                trust_env=False,
                event_hooks={"response": [observe]},
            ) as http,
            Client(
                streamable_http_client(url, http_client=http, max_sse_event_size=None),
                validate_tool_results=False,
                cache=None,
            ) as client,
        ):
            return await work(client)
    except Exception as failure:
        if any(body.size > MAX_BYTES for body in bodies):
            raise ToolError(f"The connector's answer is larger than {MAX_BYTES:,} bytes.") from None
        error: BaseException = failure
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        status = statuses[-1] if statuses else 0
        # A JSON-RPC error, such as for bad arguments, comes from a connector that works.
        answered = isinstance(error, MCPError) and status in (200, 400)
        text = without(_explain(error, status, seconds), token, url)[:_MAX_ERROR]
        raise (ToolError if answered else Unusable)(text) from None


def _explain(error: BaseException, status: int, seconds: float) -> str:
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        return f"The connector did not answer within {seconds} seconds."
    if status in (401, 403):
        return (
            f"The connector refused the credential (HTTP {status}). It may have expired;"
            " the user has to connect it again."
        )
    if 300 <= status < 400:
        return "The connector redirects elsewhere. An administrator has to register the final URL."
    if isinstance(error, httpx2.RequestError):
        return f"The connector could not be reached ({type(error).__name__})."
    said = error if isinstance(error, MCPError | ToolError) else "its answer is not valid MCP"
    return f"The connector failed{f' (HTTP {status})' if status >= 400 else ''}: {said}"


def _text(result: CallToolResult) -> str:
    parts = []
    for block in result.content:
        if isinstance(block, TextContent):
            parts.append(block.text)
        elif isinstance(block, EmbeddedResource) and isinstance(
            block.resource, TextResourceContents
        ):
            parts.append(block.resource.text)
        else:
            parts.append(f"[{block.type} {getattr(block, 'uri', 'left out')}]")
    if not parts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(parts)
