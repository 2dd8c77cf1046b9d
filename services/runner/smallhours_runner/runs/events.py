"""Stores the events of running turns. If this dies, a stream lacks only its last few moments."""

import time
from collections.abc import Callable

from smallhours.service.lifecycle import Service
from smallhours_runner.runs import leases, queue
from smallhours_runner.runs.live import LiveTurn

# Between writes, so that many tokens, from many runs, share one commit. Few watch unattended runs.
ATTENDED_GAP, UNATTENDED_GAP = 0.015, 0.25


class EventWriter:
    def __init__(
        self, service: Service, name: str, gap: float, on_write: Callable[[], None] = lambda: None
    ) -> None:
        self._db, self._gap, self._on_write = service.db, gap, on_write
        self._talking: set[LiveTurn] = set()
        self._next_write = 0.0
        self._loop = service.repeat(name, self._step, 60, while_draining=True)

    def add(self, turn: LiveTurn) -> None:
        if not self._talking:
            self._loop.wake()
        self._talking.add(turn)

    async def _step(self) -> float | None:
        began = time.monotonic()
        if began < self._next_write:
            return max(self._next_write - began, 0.001)
        # A turn that has its result stores the rest of its events with that.
        turns, self._talking = [turn for turn in self._talking if not turn.result], set()
        if not turns:
            return None
        chunks = [(turn, chunk) for turn in turns for chunk in turn.seal_chunks()]
        try:
            await leases.store_chunks(self._db.pool, chunks)
        except BaseException:
            self._talking.update(turns)
            raise
        for turn, chunk in chunks:
            turn.chunks.remove(chunk)
        await self._db.notify(self._db.pool, queue.RUN, [turn.job.id for turn in turns])
        self._on_write()
        # With thousands talking, writes grow fewer rather than take all of a connection's time.
        ended = time.monotonic()
        self._next_write = ended + max(self._gap, min(ended - began, 1))
        return None
