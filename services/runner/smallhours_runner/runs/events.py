"""Stores the events of running turns. If this dies, a stream lacks only its last few moments."""

import time

from smallhours.service.db import Database
from smallhours.service.lifecycle import Service
from smallhours_runner.runs import leases, queue
from smallhours_runner.runs.live import LiveTurn

# Between writes, so that many tokens, from many runs, share one commit.
_GAP = 0.015


class EventWriter:
    def __init__(self, service: Service) -> None:
        self._db: Database = service.db
        self._talking: set[LiveTurn] = set()
        self._written_at = 0.0
        self._loop = service.repeat("events", self._step, 60, while_draining=True)

    def add(self, turn: LiveTurn) -> None:
        if not self._talking:
            self._loop.wake()
        self._talking.add(turn)

    async def _step(self) -> float | None:
        if (wait := self._written_at + _GAP - time.monotonic()) > 0:
            return max(wait, 0.001)
        # A turn that has its result stores the rest of its events with that.
        turns, self._talking = [turn for turn in self._talking if not turn.result], set()
        if not turns:
            return None
        chunks = [(turn, chunk) for turn in turns for chunk in turn.seal_chunks()]
        try:
            async with self._db.transaction() as conn:
                await leases.store_chunks(conn, chunks)
                await self._db.notify(conn, queue.RUN, [turn.job.id for turn in turns])
        except BaseException:
            self._talking.update(turns)
            raise
        for turn, chunk in chunks:
            turn.chunks.remove(chunk)
        self._written_at = time.monotonic()
        return None
