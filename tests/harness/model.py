"""A scripted model: a real HTTP server on loopback that streams as OpenAI and Anthropic do.

    async def test_it(model, api):  # `model` first: it adds its settings to the cluster's
        model.script(call("write_file", path="a.md", content="A"), say("Done."))
        ...
        assert "write_file" in model.requests[0].tools

When the script has run out, `model.respond(request)` answers; it may be async. A reply may also
be an aiohttp response.
"""

import asyncio
import inspect
import json
import re
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web

NAME = "openai:scripted"
# Dollars per million tokens, and so micros per token.
INPUT_PRICE, OUTPUT_PRICE = 1, 2
USAGE = (100, 20)
# What one request costs with that usage.
COST = USAGE[0] * INPUT_PRICE + USAGE[1] * OUTPUT_PRICE


@dataclass
class Reply:
    text: str = ""
    calls: tuple = ()  # (name, arguments as a dict or as raw text)
    usage: tuple | None = USAGE
    finish: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    # After the text: "drop" the connection, "end" the body early, or wait for an Event.
    then: str | asyncio.Event | None = None


def say(text, **options):
    """Streams the text a word at a time."""
    return Reply(text, **options)


def call(tool, /, **arguments):
    return Reply(calls=((tool, arguments),))


def refuse(status, message="Refused.", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Reply(message, status=status, headers=headers)


def stall(text=""):
    """Streams the text and then hangs, until `.then.set()`."""
    return Reply(text, then=asyncio.Event())


@dataclass
class Request:
    body: dict
    headers: dict

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def results(self):
        """What tools have answered so far, on the OpenAI wire."""
        return [m["content"] for m in self.body["messages"] if m["role"] == "tool"]

    @property
    def text(self):
        """All that the model was told."""
        contents = [self.body.get("system"), *(m.get("content") for m in self.body["messages"])]
        return "\n".join(c if isinstance(c, str) else json.dumps(c) for c in contents if c)


class Model:
    def __init__(self):
        self.requests = []
        self.respond = lambda request: say("OK.")
        self._script = deque()

    def script(self, *replies):
        self._script.extend(replies)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._handle)
        app.router.add_post("/v1/messages", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self.env = {
            "SMALLHOURS_MODEL": NAME,
            "SMALLHOURS_MODEL_BASE_URL": self.url,
            "SMALLHOURS_MODEL_PRICE": f"{INPUT_PRICE},{OUTPUT_PRICE}",
        }
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, http):
        request = Request(await http.json(), {k.lower(): v for k, v in http.headers.items()})
        self.requests.append(request)
        number = len(self.requests)
        reply = self._script.popleft() if self._script else self.respond(request)
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, web.Response):
            return reply
        if reply.status != 200:
            error = {"error": {"message": reply.text, "type": "error"}}
            return web.json_response(error, status=reply.status, headers=reply.headers)
        calls = [
            (f"call_{number}_{i}", name, given if isinstance(given, str) else json.dumps(given))
            for i, (name, given) in enumerate(reply.calls)
        ]
        wire = _anthropic if http.path.endswith("/messages") else _openai
        opening, closing = wire(request.body["model"], reply, calls)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        await response.write("".join(opening).encode())
        if isinstance(reply.then, asyncio.Event):
            await reply.then.wait()
        if reply.then == "drop":
            http.transport.close()
        elif reply.then != "end":
            await response.write_eof("".join(closing).encode())
        return response


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


def _openai(model, reply, calls):
    def chunk(delta=None, finish=None, **more):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
        return f"data: {json.dumps(head | {'choices': choices} | more)}\n\n"

    opening = [chunk({"role": "assistant"}), *(chunk({"content": w}) for w in _words(reply.text))]
    for index, (call_id, name, arguments) in enumerate(calls):
        start = {"index": index, "id": call_id, "type": "function"}
        opening += [
            chunk({"tool_calls": [start | {"function": {"name": name, "arguments": ""}}]}),
            chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}),
        ]
    closing = [chunk({}, reply.finish or ("tool_calls" if calls else "stop"))]
    if reply.usage:
        usage = dict(zip(("prompt_tokens", "completion_tokens"), reply.usage, strict=True))
        closing.append(chunk(usage=usage | {"total_tokens": sum(reply.usage)}))
    return opening, [*closing, "data: [DONE]\n\n"]


def _anthropic(model, reply, calls):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    blocks = [
        (
            {"type": "tool_use", "id": call_id, "name": name, "input": {}},
            [{"type": "input_json_delta", "partial_json": arguments}],
        )
        for call_id, name, arguments in calls
    ]
    if reply.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(reply.text)]
        blocks.insert(0, ({"type": "text", "text": ""}, deltas))
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
    usage = {"input_tokens": reply.usage[0], "output_tokens": 1}
    opening = [event("message_start", message=message | {"usage": usage})]
    for index, (block, deltas) in enumerate(blocks):
        opening.append(event("content_block_start", index=index, content_block=block))
        opening += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        opening.append(event("content_block_stop", index=index))
    stop = {"stop_reason": reply.finish or ("tool_use" if calls else "end_turn")}
    ending = event("message_delta", delta=stop, usage={"output_tokens": reply.usage[1]})
    return opening, [ending, event("message_stop")]
