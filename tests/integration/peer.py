"""An AG-UI agent on loopback whose answers are scripted, down to the bytes."""

import asyncio
import json
from collections import deque
from typing import NamedTuple

from ag_ui.core import RunAgentInput
from aiohttp import web

PRICE = 30_000
STARTED = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
FINISHED = {"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}
# Steps that are no events: stay silent, and drop the connection.
STALL, DROP = object(), object()


class Request(NamedTuple):
    headers: dict
    body: dict

    @property
    def bearer(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    @property
    def results(self):
        return [message for message in self.body["messages"] if message["role"] == "tool"]


def event(kind, **fields):
    return {"type": kind, **fields}


def text(*pieces, id="m1", **fields):
    return [
        event("TEXT_MESSAGE_START", messageId=id, **fields),
        *(event("TEXT_MESSAGE_CONTENT", messageId=id, delta=p, **fields) for p in pieces),
        event("TEXT_MESSAGE_END", messageId=id, **fields),
    ]


def call(tool, id="c1", **arguments):
    return [
        event("TOOL_CALL_START", toolCallId=id, toolCallName=tool),
        event("TOOL_CALL_ARGS", toolCallId=id, delta=json.dumps(arguments)),
        event("TOOL_CALL_END", toolCallId=id),
    ]


def result(content, id="c1"):
    return event("TOOL_CALL_RESULT", messageId=f"result-{id}", toolCallId=id, content=content)


def whole(*events, **ending):
    return [STARTED, *events, FINISHED | ending]


class Peer:
    """An answer is a list of steps, an aiohttp response, or a function that gives one."""

    def __init__(self):
        self.requests, self.answers, self.open = [], deque(), 0

    def script(self, *answers):
        self.answers.extend(answers)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**25)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/agent"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, http):
        request = Request(dict(http.headers), await http.json())
        RunAgentInput.model_validate(request.body)
        self.requests.append(request)
        answer = self.answers.popleft()
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, web.Response):
            return answer
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        self.open += 1
        try:
            for step in answer:
                if step is STALL:
                    await asyncio.Event().wait()
                elif step is DROP:
                    http.transport.close()
                elif isinstance(step, bytes):
                    await response.write(step)
                else:
                    await response.write(f"data: {json.dumps(step)}\n\n".encode())
        except ConnectionError:
            pass
        finally:
            self.open -= 1
        return response
