"""Lets a person's run get under way before a replica goes back to a herd.

Starting a run takes dozens of short round trips, and each would wait behind a large batch.
"""

import asyncio
import contextlib
import time

_MOST = 0.1
_LARGE = 100


class Precedence:
    def __init__(self) -> None:
        self._since = self._until = 0.0
        self._released = asyncio.Event()

    def claim(self) -> None:
        """However many people ask, batches still get half of the time."""
        if (now := time.monotonic()) - self._until > self._until - self._since:
            self._since, self._until = now, now + _MOST
            self._released.clear()

    def release(self) -> None:
        """A person has had their first words."""
        self._until = min(self._until, time.monotonic())
        self._released.set()

    async def give_way(self, batch_size: int) -> None:
        if batch_size >= _LARGE and (wait := self._until - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), wait)
