"""Faults below HTTP, which need a bare socket."""

import asyncio
import contextlib
import json
import socket

import pytest

from smallhours_runner.agents.remote import wire
from tests.harness import until
from tests.integration.peer import STARTED


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def exchange(listener, body):
    return wire.exchange(f"http://127.0.0.1:{listener.getsockname()[1]}/", {}, body)


async def test_giving_up_on_an_agent_that_reads_nothing_closes_the_socket(listener):
    loop = asyncio.get_running_loop()
    asking = asyncio.ensure_future(anext(exchange(listener, b" " * 32_000_000)))
    frozen, _ = await loop.sock_accept(listener)
    unread = [0]

    def is_stuck():
        with contextlib.suppress(BlockingIOError):
            unread.append(len(frozen.recv(32_000_000, socket.MSG_PEEK)))
            return unread[-1] == unread[-2]

    def is_closed():
        try:
            frozen.send(b" ")
        except ConnectionError:
            return True

    with frozen:
        await until(is_stuck)
        asking.cancel()
        await asyncio.wait([asking])
        await until(is_closed)


async def test_a_broken_chunk_ends_the_stream(listener):
    loop, events = asyncio.get_running_loop(), exchange(listener, b"{}")
    first = asyncio.ensure_future(anext(events))
    agent, _ = await loop.sock_accept(listener)
    head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked"
    data = f"data: {json.dumps(STARTED)}\n\n"
    with agent:
        await loop.sock_recv(agent, 1)
        agent.send(f"{head}\r\n\r\n{len(data):x}\r\n{data}\r\n".encode())
        assert (await first).type == "RUN_STARTED"
        rest = asyncio.ensure_future(anext(events, None))
        agent.send(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
        await until(rest.done)
        assert rest.result() is None
