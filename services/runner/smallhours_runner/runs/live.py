"""A run while this replica holds it."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from typing import Protocol

from smallhours.runner.v1 import runs_pb2
from smallhours.service.db import Connection
from smallhours.service.loops import patiently
from smallhours_runner.runs import endings, leases, records
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools.values import storable
from smallhours_runner.turn import Job, LastResult, Result, Runnable, Stop, Turn

# Keeps a chunk's row, and so a watcher's read, small.
_CHUNK_BYTES = 256_000


class Host(Protocol):
    runtime: Runtime

    def has_events(self, turn: "LiveTurn") -> None: ...
    async def objection(self, turn: "LiveTurn") -> Result | None: ...


class LiveTurn(Turn):
    __slots__ = (
        *("began", "chunks", "events", "host", "last_sequence", "lease_id", "result", "runnable"),
        *("stopped", "task", "texts", "touched", "traceparent"),
    )

    def __init__(
        self, host: Host, job: Job, runnable: Runnable, lease_id: int, traceparent: str
    ) -> None:
        self.host, self.runtime, self.job = host, host.runtime, job
        self.runnable, self.agent = runnable, runnable.spec
        self.lease_id, self.traceparent = lease_id, traceparent
        self.spent_micros = 0
        self.budget_left_micros = None
        self.denied_tools = []
        # On the monotonic clock, moved back by the time that it ran before parking.
        self.began = time.monotonic()
        # Set while its agent is running.
        self.task: asyncio.Task[None] | None = None
        # Why it was told to stop. That outranks whatever its agent then returns.
        self.stopped: Result | None = None
        self.result: Result | None = None
        # True once it has written anything, such as a hold.
        self.touched = False
        self.last_sequence = 1
        self.texts: list[str] = []
        self.events: list[runs_pb2.RunEvent] = []
        # Numbered, and not yet known to be stored.
        self.chunks: list[leases.Chunk] = []

    def stop(self, ending: Result) -> None:
        if not self.stopped and not self.result:
            self.stopped = ending
            if self.task:
                self.task.cancel()

    def is_interrupted(self) -> bool:
        return self.stopped is endings.RUNNER_LOST

    def time_limit(self) -> float:
        agents = self.agent.limits.time.ToTimedelta().total_seconds()
        return min(filter(None, (agents, self.job.time_limit_seconds)))

    def emit(self, event: runs_pb2.RunEvent) -> None:
        if not self.result:
            self._close_text()
            self._add(event)
            self.host.has_events(self)

    def emit_text(self, text: str) -> None:
        if text and not self.result:
            if not self.texts:
                self.host.has_events(self)
            self.texts.append(text)

    def seal_chunks(self) -> list[leases.Chunk]:
        """Numbers what was emitted, and gives every chunk that is still to be stored."""
        self._close_text()
        size = _CHUNK_BYTES
        for event in self.events:
            self.last_sequence = event.sequence = self.last_sequence + 1
            if size >= _CHUNK_BYTES:
                size = 0
                self.chunks.append(leases.Chunk(0, []))
            stored = self.chunks[-1].events
            stored.append(event.SerializeToString())
            size += len(stored[-1])
            self.chunks[-1] = leases.Chunk(event.sequence, stored)
        self.events.clear()
        return self.chunks

    def record(self, result: Result) -> str | None:
        if not self.denied_tools and not result.files:
            return None
        denied = [storable(name)[:100] for name in dict.fromkeys(self.denied_tools)]
        return json.dumps({"denied_tools": denied[:100], "files": list(result.files)})

    async def authorize(self) -> None:
        if ending := self.stopped or await patiently(lambda: self.host.objection(self)):
            self.stopped = self.stopped or ending
            raise Stop(ending)

    @contextlib.asynccontextmanager
    async def fenced(self) -> AsyncIterator[Connection]:
        self.touched = True
        async with self.runtime.db.transaction() as conn:
            stored_cost = await leases.lock(conn, self)
            if stored_cost is None:
                self.stopped = leases.LOST
                raise Stop(leases.LOST)
            # From the row, which knows whether an earlier transaction committed.
            self.spent_micros = stored_cost
            yield conn

    async def add_cost(self, conn: Connection, micros: int) -> None:
        self.spent_micros = await leases.add_cost(conn, self.job.id, micros)

    async def last_result(self) -> LastResult | None:
        if not self.job.unattended:
            return None
        pool, job = self.runtime.db.pool, self.job
        return await patiently(lambda: records.last_result(pool, job.schedule_id, job.channel_id))

    def _close_text(self) -> None:
        if self.texts:
            self._add(
                runs_pb2.RunEvent(text=runs_pb2.TextDelta(text=storable("".join(self.texts))))
            )
            self.texts.clear()

    def _add(self, event: runs_pb2.RunEvent) -> None:
        event.time.FromNanoseconds(time.time_ns())
        self.events.append(event)
