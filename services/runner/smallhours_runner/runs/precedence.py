"""Lets a person's run get under way before a replica goes back to a herd.

Starting a run takes dozens of short round trips, and each would wait behind a batch of a thousand.
"""

import asyncio
import time

_HEAD_START = 0.05
_LARGE = 100


class Precedence:
    def __init__(self) -> None:
        self._until = 0.0

    def claim(self) -> None:
        """However many people ask, batches still get half of the time."""
        if (now := time.monotonic()) > self._until + _HEAD_START:
            self._until = now + _HEAD_START

    async def give_way(self, batch_size: int) -> None:
        if batch_size >= _LARGE and (wait := self._until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
