"""Steps 2 and 3: mint a grant for each claimed firing, and hand the batch to the runner.

Nothing is written when a handoff succeeds. Settling asks the runner about every open firing, and
sends again those that it has never heard of, so dying or failing here only costs the lease.
"""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import grpc
import structlog

from smallhours.grants.v1.grants_pb2 import MintGrantsRequest
from smallhours.runner.v1.handoff_pb2 import HandOffRequest
from smallhours.service import telemetry
from smallhours.service.db import Database, Row
from smallhours.service.loops import describe
from smallhours.transport import MAX_MESSAGE_BYTES
from smallhours_scheduler import clock, firings, metrics
from smallhours_scheduler.neighbours import Neighbours
from smallhours_scheduler.stored import EPOCH
from smallhours_scheduler.when import WhenError

_GRANT_MARGIN = 5 * 60
_LOG_EVERY = 30.0
# Answers that one bad row could cause. The batch is halved until that row is alone.
_MAYBE_ONE_ROW = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.INTERNAL)

log = structlog.get_logger()


class Claimed(NamedTuple):
    id: str
    due_micros: int
    start_by_micros: int
    schedule: Row  # `schedules.HANDOFF_COLUMNS`, then the time limit.


def grant_expiry(start_by_micros: int, time_limit_seconds: int) -> int:
    start_by = -(-start_by_micros // 1_000_000)
    return start_by + (time_limit_seconds or clock.DEFAULT_TIME_LIMIT) + _GRANT_MARGIN


def last_grant_expiry(rows: Iterable[Row]) -> int:
    """When the grants of all these firings will have expired by themselves."""
    limits = {(row["start_by_time"], row["time_limit_seconds"]) for row in rows}
    return max(grant_expiry(clock.micros(start_by), limit) for start_by, limit in limits)


class Handoffs:
    def __init__(self, db: Database, neighbours: Neighbours) -> None:
        self._db = db
        self._neighbours = neighbours
        self._logged = -_LOG_EVERY
        self.failures = 0

    async def send(self, batch: Sequence[Claimed], trace: str = "") -> None:
        """A firing that does not get through is released, for settling to send again."""
        with telemetry.span("handoff", trace, firings=len(batch)):
            failed = await self._attempt(batch)
        if failed:
            self.failures += len(failed)
            metrics.HANDOFF_FAILURES.inc(len(failed))
            await firings.release(self._db.pool, [(one.schedule[0], one.id) for one in failed])

    async def send_again(self, keys: Sequence[firings.Key]) -> None:
        if rows := await firings.lease_again(self._db.pool, keys):
            times = ((clock.micros(r["due_time"]), clock.micros(r["start_by_time"])) for r in rows)
            await self.send([Claimed(r["firing_id"], *next(times), r) for r in rows])

    async def _attempt(self, batch: Sequence[Claimed]) -> Sequence[Claimed]:
        """Gives those that have no run yet."""
        near = self._neighbours
        try:
            minted = await near.grants.MintGrants(_claims(batch), **near.to_grants())
            request = _handoffs(batch, minted.tokens)
            if len(batch) == 1 or request.ByteSize() <= MAX_MESSAGE_BYTES:
                reply = await near.runner.HandOff(request, **near.to_runner())
                if refused := [batch[position] for position in reply.refused]:
                    self._log(refused[0], "the runner could not verify the grant")
                return refused
        except grpc.aio.AioRpcError as error:
            if len(batch) == 1 or error.code() not in _MAYBE_ONE_ROW:
                self._log(batch[0], describe(error))
                return batch
        half = len(batch) // 2
        return [*await self._attempt(batch[:half]), *await self._attempt(batch[half:])]

    def _log(self, first: Claimed, error: str) -> None:
        if time.monotonic() - self._logged >= _LOG_EVERY:
            self._logged = time.monotonic()
            log.warning(
                "handoff will be retried",
                error=error,
                schedule_id=first.schedule[0],
                run_id=first.id,
            )


def _claims(batch: Sequence[Claimed]) -> MintGrantsRequest:
    request = MintGrantsRequest()
    add = request.claims.add
    for run_id, _, start_by, row in batch:
        expire_time = grant_expiry(start_by, row[11])
        add(user_id=row[1], schedule_id=row[0], run_id=run_id, expire_time=expire_time)
    return request


def _handoffs(batch: Sequence[Claimed], grants: Iterable[str]) -> HandOffRequest:
    request = HandOffRequest()
    add = request.handoffs.add
    for (_, due, start_by, row), grant in zip(batch, grants, strict=True):
        agent, channel, prompt, zone, tools, labels, budget, period, omit, limit = row[2:12]
        handoff = add(
            grant=grant,
            agent_id=agent,
            channel_id=channel,
            prompt=prompt,
            time_zone=zone,
            due_micros=due,
            start_by_micros=start_by,
            time_limit_seconds=limit or clock.DEFAULT_TIME_LIMIT,
        )
        # Setting a field costs time even when the value is its default.
        if tools:
            handoff.approved_tools.extend(tools)
        if labels != "{}":
            handoff.labels_json = labels
        if budget:
            handoff.budget_micros = budget
            handoff.budget_since_micros = _budget_since(period, zone, due)
        if omit:
            handoff.omit_history = True
    return request


@lru_cache(maxsize=1024)
def _budget_since(period: int, zone: str, due_micros: int) -> int:
    try:
        due = EPOCH + due_micros * clock.MICROSECOND
        return clock.micros(clock.budget_period_start(period, zone, due))
    except WhenError:
        return 0  # Its zone has gone since the claim. Counting all it ever spent cannot overshoot.
