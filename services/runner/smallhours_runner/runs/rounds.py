"""A round is one transaction that counts the free slots, and leases runs into them."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from smallhours.service.db import Connection
from smallhours_runner.runs import queue, slots
from smallhours_runner.runs.live import LiveTurn
from smallhours_runner.runs.worker import Worker


class Round(NamedTuple):
    conn: Connection
    free: slots.Slots
    lease: queue.Lease
    # What was leased, to be started when the round ends.
    turns: list[LiveTurn]


@contextlib.asynccontextmanager
async def begin(
    worker: Worker, *, behind_queue: bool, vetted_until: float = 0
) -> AsyncIterator[Round]:
    """Raises `Overbooked`, with nothing kept, if another round took its slots first."""
    turns: list[LiveTurn] = []
    reserved, committed = 0, False
    try:
        async with worker.runtime.db.transaction() as conn:
            free = await slots.count(conn, worker.caps, worker.load(), behind_queue=behind_queue)
            lease = worker.new_lease()
            yield Round(conn, free, lease, turns)
            if turns:
                if worker.load() + len(turns) > worker.caps.replica:
                    raise slots.Overbooked("another round took this replica's last slot first")
                reserved = len(turns)
                worker.reserved += reserved
                await free.claim(conn, lease.id)
        committed = True
    except slots.Overbooked:
        turns.clear()
        raise
    finally:
        worker.reserved -= reserved
        worker.start(turns, vetted=committed and time.monotonic() < vetted_until)
