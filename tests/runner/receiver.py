"""A webhook receiver on loopback, whose answers are scripted."""

import asyncio
import json
import time
from collections import deque
from typing import NamedTuple

from aiohttp import web


class Received(NamedTuple):
    headers: dict
    body: bytes
    time: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers with `script` (a status, or a status and headers), then with `status`."""

    def __init__(self, *script, status=200):
        self.received = []
        self.script, self.status = deque(script), status
        self.answering = asyncio.Event()
        self.answering.set()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/hooks/secret-path"
        return self

    async def __aexit__(self, *_):
        self.answering.set()
        await self._runner.cleanup()

    async def _handle(self, request):
        self.received.append(Received(dict(request.headers), await request.read(), time.time()))
        await self.answering.wait()
        answer = self.script.popleft() if self.script else self.status
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        return web.Response(status=status, headers=headers)
