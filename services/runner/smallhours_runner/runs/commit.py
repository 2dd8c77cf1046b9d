"""Commits the results of turns, a batch to a transaction.

A result's message, files, memory and outcome commit together, under its lease. If this replica
dies first, none of it exists and the run is rescued as interrupted. If a commit's answer is lost,
the repeat finds the lease gone and rolls back, so nothing is posted twice.
"""

import asyncio
import collections
import contextlib
import time
from collections.abc import Callable, Sequence

import structlog

from smallhours import errors
from smallhours.runner.v1 import channels_pb2, runs_pb2
from smallhours.service import telemetry
from smallhours.service.db import Connection, pause
from smallhours.service.lifecycle import Service
from smallhours.service.loops import is_outage
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER
from smallhours_runner import journal, settings
from smallhours_runner.channels import directory, files, members, memory, messages
from smallhours_runner.credits import holds
from smallhours_runner.runs import endings, leases, queue
from smallhours_runner.runs.live import LiveTurn
from smallhours_runner.runs.precedence import Precedence
from smallhours_runner.turn import Result, failure

BATCH = 1000
PARKED = runs_pb2.RUN_STATE_PARKED

Finished = tuple[LiveTurn, Result]

log = structlog.get_logger()


class _Overtaken(Exception):
    """Some run of the batch was cancelled, or lost its lease or its channel. Nothing was kept."""


class _Refused(Exception):
    """One result cannot be stored as it is. Nothing was kept."""

    def __init__(self, turn: LiveTurn, instead: Result) -> None:
        self.turn, self.instead = turn, instead


class Committer:
    def __init__(
        self,
        service: Service,
        precedence: Precedence,
        release: Callable[[Sequence[LiveTurn]], None],
    ) -> None:
        self._db = service.db
        self._precedence, self._release = precedence, release
        self._approval_timeout = settings.APPROVAL_TIMEOUT(service.env)
        self._finished: list[LiveTurn] = []
        self._committed = asyncio.Event()
        self._loop = service.repeat("commit", self._step, 60, while_draining=True)

    def add(self, turn: LiveTurn) -> None:
        if not self._finished:
            self._loop.wake()
        self._finished.append(turn)

    async def catch_up(self) -> None:
        """Keeps admission in step: waits a little while more than a batch is uncommitted."""
        if len(self._finished) > BATCH:
            self._committed.clear()
            await pause(self._committed, 1)

    async def _step(self) -> float | None:
        if batch := self._finished[:BATCH]:
            await self._precedence.give_way(len(batch))
            await self._commit([(turn, turn.result) for turn in batch if turn.result])
            del self._finished[: len(batch)]
            self._release(batch)
            self._committed.set()
        return 0 if self._finished else None

    async def _commit(self, batch: list[Finished]) -> None:
        while batch := [(turn, result) for turn, result in batch if result is not leases.LOST]:
            try:
                await self._write(batch)
            except _Overtaken:
                found = await leases.objections(self._db.pool, [turn for turn, _ in batch])
                batch = [(turn, new or old) for (turn, old), new in zip(batch, found, strict=True)]
            except _Refused as refused:
                batch = [(t, refused.instead if t is refused.turn else old) for t, old in batch]
            except Exception as error:
                if is_outage(error) or (batch[0][1] is endings.FAULT and len(batch) == 1):
                    raise
                if len(batch) > 1:
                    # One bad result must not hold up the others.
                    await self._commit(batch[: len(batch) // 2])
                    batch = batch[len(batch) // 2 :]
                else:
                    ids = {"run_id": batch[0][0].job.id, "schedule_id": batch[0][0].job.schedule_id}
                    log.error("result not stored", **ids, exc_info=error)
                    batch = [(batch[0][0], endings.FAULT)]
            else:
                _report(batch)
                return

    async def _write(self, batch: list[Finished]) -> None:
        ended = [entry for entry in batch if entry[1].state != PARKED]
        with contextlib.ExitStack() as spans:
            for parent in {turn.traceparent for turn, _ in batch}:
                spans.enter_context(telemetry.span("commit", parent, runs=len(batch)))
            async with self._db.transaction() as conn:
                chunks = [
                    (turn, chunk)
                    for turn, _ in batch
                    if turn.events or turn.texts or turn.chunks
                    for chunk in turn.seal_chunks()
                ]
                if chunks:
                    await leases.store_chunks(conn, chunks)
                if ended:
                    await self._end(conn, ended)
                for turn, result in batch if len(ended) < len(batch) else ():
                    if result.state == PARKED:
                        await self._park(conn, turn, result)
                if touched := [turn.job.id for turn, _ in batch if turn.touched]:
                    await holds.release_runs(conn, touched)
                await self._db.notify(conn, queue.RUN, [turn.job.id for turn, _ in batch])

    async def _end(self, conn: Connection, batch: list[Finished]) -> None:
        writing = [e for e in batch if e[1].message or e[1].files or e[1].memory]
        places = {(turn.job.channel_id, turn.job.user_id) for turn, _ in writing}
        if len(await members.current(conn, places)) < len(places):
            raise _Overtaken
        if filing := [entry for entry in writing if entry[1].files or entry[1].memory]:
            # All at once and in order, as posting alone would.
            await directory.lock(conn, {channel_id for channel_id, _ in places})
            for turn, result in filing:
                await _write_workspace(conn, turn, result)
        posts = [_reply(turn, result) for turn, result in writing if result.message]
        sequences = iter(await messages.post(self._db, conn, posts) if posts else ())
        turns, results = zip(*batch, strict=True)
        replies = [next(sequences) if result.message else None for result in results]
        records = [turn.record(result) for turn, result in batch]
        if not await leases.finish(conn, turns, results, replies, records):
            raise _Overtaken
        await journal.append(self._db, conn, run_ids=[turn.job.id for turn in turns])

    async def _park(self, conn: Connection, turn: LiveTurn, result: Result) -> None:
        pending = runs_pb2.RunParked(calls=result.pending).SerializeToString()
        used = time.monotonic() - turn.began
        record, timeout = turn.record(result), self._approval_timeout
        if not await leases.park(conn, turn, pending, result.checkpoint, record, used, timeout):
            raise _Overtaken


async def _write_workspace(conn: Connection, turn: LiveTurn, result: Result) -> None:
    try:
        if result.memory:
            await memory.save(conn, turn.job.channel_id, turn.job.agent_id, result.memory)
        if result.files:
            await files.write(conn, turn.job.channel_id, result.files, turn.job.user_id)
    except errors.Aborted:
        raise _Refused(turn, endings.MEMORY_CONFLICT) from None
    except errors.Error as error:
        raise _Refused(turn, failure(error.reason, error.message, CAUSE_OWNER)) from None


def _reply(turn: LiveTurn, result: Result) -> messages.NewMessage:
    job = turn.job
    return messages.NewMessage(
        job.channel_id,
        channels_pb2.AUTHOR_AGENT,
        result.message,
        job.user_id,
        job.agent_id,
        job.id,
        job.schedule_id,
    )


def _report(batch: list[Finished]) -> None:
    for state, runs in collections.Counter(result.state for _, result in batch).items():
        if state != PARKED:
            queue.count_ended(state, runs)
    for turn, result in batch:
        if result.state != PARKED:
            queue.log_ended(turn.job.id, turn.job.schedule_id, result)
