"""Garbage collection for a process that serves for months.

gRPC leaves a few objects in a cycle after each call. Python collects by the count of allocations,
and a count high enough to spare a batch would let a quiet service hoard megabytes. So the count is
set high, and the clock does the rest.
"""

import asyncio
import gc
import itertools
import sys

_BURST = 50_000
_YOUNG_SECONDS, _FULL_SECONDS = 5, 300


async def keep_collecting() -> None:
    gc.set_threshold(_BURST, 10, 10)
    modules = 0
    for seconds in itertools.count(_YOUNG_SECONDS, _YOUNG_SECONDS):
        gc.collect(1 if seconds % _FULL_SECONDS else 2)
        if modules != len(sys.modules):
            # Imports never become garbage, and the model SDKs would add 90 ms to each full pass.
            modules = len(sys.modules)
            gc.freeze()
        await asyncio.sleep(_YOUNG_SECONDS)
