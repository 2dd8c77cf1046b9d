"""Visits every page of a watchlist. Nothing is saved here: the caller commits what comes back."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import ParamSpec, TypeVar

import aiohttp
import structlog

from . import visit, worker
from .fetching import Fetcher, validators_of
from .page import Line, Unreadable
from .rotation import FETCHES, MOST_FETCHES
from .visit import Outcome
from .watchlist import Row

# Bounds the pages held in memory, and those of one host so that a slow site starves no other.
PAGES_AT_ONCE = 32
_PAGES_OF_A_HOST = 4

P = ParamSpec("P")
T = TypeVar("T")

log = structlog.get_logger()


async def survey(
    session: aiohttp.ClientSession, rows: list[Row], memory: Mapping[str, bytes], seconds: float
) -> list[Outcome]:
    """An outcome for each row. Pages not read within `seconds` are unreadable, not forgotten."""
    run = _Survey(session, seconds)
    async with asyncio.TaskGroup() as tasks:
        visits = [tasks.create_task(run.outcome(row, memory.get(row.key))) for row in rows]
    return [task.result() for task in visits]


class _Survey:
    def __init__(self, session: aiohttp.ClientSession, seconds: float) -> None:
        self.fetcher = Fetcher(session)
        self.deadline = asyncio.get_running_loop().time() + seconds
        self.pages = asyncio.Semaphore(PAGES_AT_ONCE)
        self.hosts: dict[str, asyncio.Semaphore] = {}
        # A run never queues more jobs than there are workers, so runs take turns.
        self.turns = asyncio.Semaphore(worker.WORKERS)

    async def compute(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self.turns:
            return await worker.call(function, *args, **kwargs)

    async def outcome(self, row: Row, memory: bytes | None) -> Outcome:
        host = self.hosts.setdefault(row.url.split("/")[2], asyncio.Semaphore(_PAGES_OF_A_HOST))
        best: Outcome | None = None
        error = Unreadable("the run reached its time limit before this page", "passing")
        try:
            async with asyncio.timeout_at(self.deadline), host, self.pages:
                async for outcome in self.looks(row, memory):
                    best = outcome
        except Unreadable as unreadable:
            error = unreadable
        except TimeoutError:
            pass
        except Exception:
            log.exception("page_not_read", page=row.key)
            error = Unreadable("an error in Competitor Watch itself, which is logged", "passing")
        # When a second look fails, the first still stands: in doubt, report.
        return best or await self.compute(visit.failed, row, memory, error)

    async def looks(self, row: Row, memory: bytes | None) -> AsyncIterator[Outcome]:
        """Fetch until nothing is in doubt, giving the outcome so far after each fetch."""
        validators, landed = await self.compute(visit.conditions, memory) if memory else ({}, "")
        first = reply = await self.fetcher.get(row.url, validators, landed)
        if first.status == 304:
            yield await self.compute(visit.succeeded, row, memory, [], landed, validators)
            return
        fetches: list[list[Line]] = []
        while True:
            if is_repeat := bool(fetches) and reply.body == first.body:
                fetches.append(fetches[0])
            else:
                kind = reply.headers.get("Content-Type", "")
                fetches.append(await self.compute(visit.read, row, memory, reply.body, kind))
            # The same bytes again settle nothing, until there are enough of them.
            if not is_repeat or len(fetches) in (FETCHES, MOST_FETCHES):
                outcome = await self.compute(
                    visit.succeeded, row, memory, fetches, first.url, validators_of(first)
                )
                yield outcome
                if not outcome.wants_another or self.fetcher.is_slow(first.url):
                    return
            reply = await self.fetcher.get(row.url, {})
