"""Background loops: a step that is repeated until the service stops, whatever it raises."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import grpc
import structlog

from smallhours.errors import Unavailable
from smallhours.service.db import is_transient, pause

T = TypeVar("T")
# Gives the seconds until it should run again, or None for the loop's usual interval.
Step = Callable[[], Awaitable[float | None]]

log = structlog.get_logger()


def is_outage(error: BaseException) -> bool:
    """True when the database or another service is at fault, and not this code."""
    return is_transient(error) or isinstance(error, grpc.aio.AioRpcError | Unavailable)


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats through an outage, until it works or the caller is cancelled."""
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not is_outage(error):
                raise
        await asyncio.sleep(0.25)


def describe(error: BaseException) -> str:
    if isinstance(error, grpc.aio.AioRpcError):
        return f"{error.code().name}: {error.details()}"
    return f"{type(error).__name__}: {error}"


@dataclass(eq=False)
class Loop:
    name: str
    step: Step
    every: float
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    # True while its step fails for a reason other than an outage. Health goes down with it.
    broken: bool = False
    stopping: bool = False

    def wake(self) -> None:
        self.woken.set()

    def stop(self) -> None:
        """Lets the current step finish, and starts no other."""
        self.stopping = True
        self.wake()

    async def run(self) -> None:
        failures, task = 0, asyncio.current_task()
        assert task
        while not self.stopping:
            try:
                wait = await self.step()
            except (Exception, asyncio.CancelledError) as error:
                # A step that awaited something cancelled must not end the loop in silence.
                if isinstance(error, asyncio.CancelledError) and task.cancelling():
                    raise
                failures += 1
                self._report(error, failures)
                await asyncio.sleep(min(0.05 * 2 ** min(failures, 5), 1.0))
                continue
            if failures:
                log.info("loop recovered", loop=self.name)
            failures, self.broken = 0, False
            if wait is not None and wait <= 0:
                await asyncio.sleep(0)
            else:
                await pause(self.woken, self.every if wait is None else wait)

    def _report(self, error: BaseException, failures: int) -> None:
        self.broken = not is_outage(error)
        if failures % 60 != 1:
            return
        if self.broken:
            log.error("loop failed", loop=self.name, exc_info=error)
        else:
            log.warning("loop is waiting", loop=self.name, error=describe(error))
