"""Steps 6 and 7: collect outcomes, revoke grants, count failures. Also repeats lost handoffs.

Each pass asks the runner about every open firing. A firing is closed in the transaction that
counts it, after its grant was revoked, so dying at any point only repeats a harmless call, and an
outcome that two replicas collect is counted once.
"""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from itertools import groupby

from smallhours.grants.v1.grants_pb2 import RevokeGrantsRequest
from smallhours.runner.v1.handoff_pb2 import CollectOutcomesRequest, Notice, Outcome
from smallhours.service.db import Database, Row
from smallhours_scheduler import changes, fatigue, firings, metrics, notices, schedules
from smallhours_scheduler.handoff import Handoffs, last_grant_expiry
from smallhours_scheduler.neighbours import Neighbours
from smallhours_scheduler.stored import ACTIVE, EPOCH, Stored

TOPIC = "settle"
POLL = 1.0
_BATCH = 1000
_START = ("", EPOCH)
# Starting runs comes first: a pass waits this long for each firing that was just claimed,
_YIELD_PER_FIRING = 0.00015
# but no longer than this in all.
_MAX_YIELD = 10.0
_FIRST_LOOK = 0.025
# Meanwhile, triggered firings and failed handoffs are still sent this often.
_URGENT_EVERY = 0.25


class Settler:
    def __init__(self, db: Database, neighbours: Neighbours, handoffs: Handoffs) -> None:
        self._db = db
        self._neighbours = neighbours
        self._handoffs = handoffs
        self._cursor = _START
        self._busy_until = self._rest_until = self._last_new = self._worked = 0.0
        self._yielding_since: float | None = None
        self._sent_urgent = 0.0

    def expect(self, claimed: int) -> None:
        """Says that this many firings are on their way to the runner."""
        now = self._last_new = time.monotonic()
        since = self._busy_until if self._busy_until > now else now + _FIRST_LOOK
        self._busy_until = min(since + claimed * _YIELD_PER_FIRING, now + POLL)

    async def step(self) -> float:
        began = time.monotonic()
        if began < self._rest_until:
            return self._rest_until - began
        if began < self._busy_until:
            self._yielding_since = self._yielding_since or began
            if began - self._yielding_since < _MAX_YIELD:
                if began - max(self._yielding_since, self._sent_urgent) >= _URGENT_EVERY:
                    self._sent_urgent = began
                    if keys := await firings.urgent(self._db.pool, _BATCH):
                        await self._handoffs.send_again(keys)
                return min(self._busy_until - began, _URGENT_EVERY)
        more = await self.next_batch()
        ended = time.monotonic()
        self._worked += ended - began
        if more:
            return 0
        # However often it is woken, asking about the same long runs takes a fifth of its time.
        self._rest_until = ended + min(POLL, self._worked * 4)
        self._worked, self._yielding_since = 0.0, None
        # Most runs end at once, so look again soon at first, and then less and less often.
        return min(POLL, max((ended - self._last_new) / 2, _FIRST_LOOK))

    async def next_batch(self) -> bool:
        """Deals with the next open firings of this pass. False at its end."""
        rows = await firings.open_after(self._db.pool, self._cursor, _BATCH)
        more = len(rows) == _BATCH
        # Moved first, so that a batch that keeps failing does not hold up the others.
        self._cursor = (rows[-1]["schedule_id"], rows[-1]["due_time"]) if more else _START
        if not rows:
            return False
        near = self._neighbours
        request = CollectOutcomesRequest(run_ids=[row["id"] for row in rows])
        reply = await near.runner.CollectOutcomes(request, **near.to_runner())
        outcomes = {outcome.run_id: outcome for outcome in reply.outcomes}
        unknown = set(reply.unknown_run_ids)
        going = [row for row in rows if row["id"] not in outcomes]

        pending = [row for row in going if row["outcome"] == firings.PENDING]
        if admitted := [_key(row) for row in pending if row["id"] not in unknown]:
            await firings.mark_running(self._db.pool, admitted)
        if lost := [_key(row) for row in going if row["id"] in unknown and row["unleased"]]:
            failures = self._handoffs.failures
            await self._handoffs.send_again(lost)
            if self._handoffs.failures == failures:
                self._last_new = time.monotonic()
        if ended := [row for row in rows if row["id"] in outcomes]:
            revoke = RevokeGrantsRequest(run_ids=outcomes, expire_time=last_grant_expiry(ended))
            await near.grants.RevokeGrants(revoke, **near.to_grants())
            await settle(self._db, {row["schedule_id"] for row in ended}, outcomes)
        return more


async def settle(db: Database, schedule_ids: set[str], outcomes: Mapping[str, Outcome]) -> None:
    closed: list[Row] = []
    changed: list[changes.Change] = []
    messages: list[Notice] = []
    async with db.transaction() as conn:
        stored = {row.id: row for row in await schedules.lock(conn, schedule_ids)}
        open_firings = await firings.lock_open(conn, schedule_ids)
        now = await schedules.now(conn)
        for schedule_id, rows in groupby(open_firings, lambda row: row["schedule_id"]):
            if before := stored.get(schedule_id):
                after = _count(before, list(rows), outcomes, now, closed, messages)
                if after is not before:
                    changed.append((before, after))
            else:
                closed += [row for row in rows if row["id"] in outcomes]
        ends = [outcomes[row["id"]] for row in closed]
        await firings.close(conn, [row["ctid"] for row in closed], ends)
        if deleted := schedule_ids - stored.keys():
            await firings.delete_closed(conn, deleted)
        await changes.save(db, conn, changed, now)
        await notices.owe(db, conn, messages)
    _observe(closed, ends)


def _count(
    schedule: Stored,
    open_firings: list[Row],
    outcomes: Mapping[str, Outcome],
    now: datetime,
    closed: list[Row],
    messages: list[Notice],
) -> Stored:
    """Applies one schedule's outcomes, and adds to what is closed and what is said."""
    waiting = False
    for row in open_firings:
        outcome = outcomes.get(row["id"])
        if outcome is None or (waiting and outcome.state in fatigue.ORDERED):
            waiting = True
            continue
        schedule, notice = fatigue.count(
            schedule, outcome, row["due_time"], now, triggered=row["triggered"]
        )
        closed.append(row)
        if notice:
            messages.append(notice)
    if schedule.state == ACTIVE and schedule.spent and not waiting:
        return schedule.finished(now)
    return schedule


def _key(row: Row) -> firings.Key:
    return row["schedule_id"], row["id"]


def _observe(rows: list[Row], outcomes: list[Outcome]) -> None:
    for number, count in Counter(map(firings.outcome_of, outcomes)).items():
        metrics.FIRINGS.labels(metrics.OUTCOMES[number]).inc(count)
    for row, outcome in zip(rows, outcomes, strict=True):
        if outcome.start_micros:
            metrics.LATENESS.observe(outcome.start_micros / 1e6 - row["due_time"].timestamp())
