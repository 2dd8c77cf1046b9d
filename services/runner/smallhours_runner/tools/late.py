"""Imports that take seconds, made off the event loop and only when first needed."""

import asyncio
import functools
import importlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# One thread: two that import the same packages in a different order can deadlock.
IMPORTER = ThreadPoolExecutor(1, "import")


@functools.cache
def _begin(module: str) -> Future[Any]:
    return IMPORTER.submit(importlib.import_module, f"smallhours_runner.{module}")


async def load(module: str) -> Any:
    """A module of the runner, such as `agents.loop`."""
    return await shared(_begin(module))


async def shared(work: Future[T]) -> T:
    """Waits for work that others also wait for, so being cancelled does not cancel it."""
    if not work.done():
        await asyncio.shield(asyncio.wrap_future(work))
    return work.result()
