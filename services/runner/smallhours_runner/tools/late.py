"""Imports that take seconds, made off the event loop and only when first needed."""

import asyncio
import functools
import importlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# One thread: two that import the same packages in a different order can deadlock.
_IMPORTER = ThreadPoolExecutor(1, "import")


@functools.cache
def begin(module: str) -> Future[Any]:
    """Starts importing a module of the runner, such as `agents.loop`."""
    return _IMPORTER.submit(importlib.import_module, f"smallhours_runner.{module}")


async def load(module: str) -> Any:
    imported = begin(module)
    if not imported.done():
        await asyncio.shield(asyncio.wrap_future(imported))
    return imported.result()
