"""The firings table: the record of each occurrence and, while a firing is open, the outbox.

Batches find their rows by `ctid`, under the lock that read it. That skips an index lookup, and
leaves the planner no join that it could get wrong from statistics taken while the table was empty.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from smallhours.runner.v1 import runs_pb2
from smallhours.runner.v1.handoff_pb2 import Outcome
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.service.db import Connection, Executor, Row
from smallhours_scheduler import clock
from smallhours_scheduler.schedules import HANDOFF_COLUMNS, NOT_HELD
from smallhours_scheduler.stored import Stored

PENDING = schedule_pb2.FIRING_OUTCOME_PENDING
RUNNING = schedule_pb2.FIRING_OUTCOME_RUNNING
DELETED = "SCHEDULE_DELETED"
_OPEN = f"outcome <= {RUNNING}"
_LEASE = "now() + interval '5 seconds'"
_OUTCOMES = {
    number: getattr(schedule_pb2, name.replace("RUN_STATE", "FIRING_OUTCOME"), None)
    for name, number in runs_pb2.RunState.items()
}
# The rows with these schedule ids ($1) and ids ($2), unless another transaction has them.
_UNLOCKED = f"""ctid = ANY (ARRAY(
    SELECT ctid FROM scheduler.firings
    WHERE {_OPEN} AND schedule_id = ANY ($1) AND id || '' IN (SELECT unnest($2::text[]))
    FOR UPDATE SKIP LOCKED))"""

Key = tuple[str, str]  # The schedule's id and the firing's.


class Gap(NamedTuple):
    """Occurrences that the runner will never hear of."""

    schedule_id: str
    user_id: str
    missed: clock.Missed
    reason: str
    detail: str
    cause: int


async def claim(
    conn: Connection,
    rows: list[object],
    ids: list[str],
    plans: list[int],
    times: list[tuple[datetime, datetime, datetime | None]],
) -> None:
    """Advances the clocks of the schedules at `rows`, and writes their leased firings.

    A schedule's plan is its position in `times`: due, start-by and next time.
    """
    due, start_by, following = zip(*times, strict=True)
    await conn.execute(
        f"""WITH advanced AS (
                UPDATE scheduler.schedules s
                SET next_run_time = ($6::timestamptz[])[c.plan + 1], run_count = run_count + 1
                FROM unnest($1::tid[], $2::text[], $3::int[]) c (place, id, plan)
                WHERE s.ctid = c.place
                RETURNING s.id AS schedule_id, c.id, s.user_id, s.time_limit_seconds, c.plan)
            INSERT INTO scheduler.firings
                (schedule_id, id, user_id, time_limit_seconds, due_time, start_by_time, lease_time)
            SELECT schedule_id, id, user_id, time_limit_seconds,
                ($4::timestamptz[])[plan + 1], ($5::timestamptz[])[plan + 1], (SELECT {_LEASE})
            FROM advanced ON CONFLICT DO NOTHING""",
        *(rows, ids, plans, due, start_by, following),
    )


async def record_missed(conn: Connection, gaps: Sequence[Gap]) -> None:
    if gaps:
        await conn.executemany(
            f"""INSERT INTO scheduler.firings (id, schedule_id, user_id, due_time, count,
                    reason, detail, cause, outcome, end_time)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {schedule_pb2.FIRING_OUTCOME_MISSED}, now())
                ON CONFLICT DO NOTHING""",
            [
                (clock.firing_id(id, clock.micros(missed.first)), id, user_id, *missed, *why)
                for id, user_id, missed, *why in gaps
            ],
        )


async def trigger(conn: Connection, schedule: Stored, now: datetime, start_by: datetime) -> Row:
    """It has no lease, so the first replica to look hands it off."""
    [row] = await conn.fetch(
        """INSERT INTO scheduler.firings (id, schedule_id, user_id, time_limit_seconds,
               due_time, start_by_time, lease_time, triggered)
           VALUES ($1, $2, $3, $4, $5, $6, now(), true) RETURNING *""",
        clock.firing_id(schedule.id, clock.micros(now)),
        *(schedule.id, schedule.user_id, schedule.time_limit_seconds, now, start_by),
    )
    return row


async def open_after(conn: Executor, after: tuple[str, datetime], limit: int) -> list[Row]:
    return await conn.fetch(
        f"""SELECT schedule_id, id, due_time, outcome, lease_time <= now() AS unleased,
                start_by_time, time_limit_seconds
            FROM scheduler.firings WHERE {_OPEN} AND (schedule_id, due_time) > ($1, $2)
            ORDER BY schedule_id, due_time LIMIT (SELECT {limit:d})""",
        *after,
    )


async def urgent(conn: Executor, limit: int) -> list[Key]:
    """Those known to need a handoff: triggered, or let go after one that failed."""
    rows = await conn.fetch(
        f"""SELECT schedule_id, id FROM scheduler.firings
            WHERE outcome = {PENDING} AND (triggered OR handoff_failed) AND lease_time <= now()
            ORDER BY lease_time LIMIT (SELECT {limit:d})"""
    )
    return [(row[0], row[1]) for row in rows]


async def mark_running(conn: Executor, keys: Sequence[Key]) -> None:
    query = f"UPDATE scheduler.firings SET outcome = {RUNNING} WHERE {_UNLOCKED}"
    await conn.execute(query, *zip(*keys, strict=True))


async def release(conn: Executor, keys: Sequence[Key]) -> None:
    """After a failed handoff, so that the next try need not wait out the lease."""
    await conn.execute(
        f"UPDATE scheduler.firings SET lease_time = now(), handoff_failed = true WHERE {_UNLOCKED}",
        *zip(*keys, strict=True),
    )


async def lease_again(conn: Executor, keys: Sequence[Key]) -> list[Row]:
    """HANDOFF_COLUMNS and then the firing's own, for those that may be handed off now."""
    return await conn.fetch(
        f"""WITH leased AS (
                UPDATE scheduler.firings SET lease_time = {_LEASE}
                WHERE {_UNLOCKED} AND lease_time <= now() AND withdrawal IS NULL RETURNING *)
            SELECT s.*, f.time_limit_seconds, f.id AS firing_id, f.due_time, f.start_by_time
            FROM leased f, LATERAL (
                SELECT {HANDOFF_COLUMNS} FROM scheduler.schedules s
                WHERE s.id = f.schedule_id AND {NOT_HELD} LIMIT 1) s
            ORDER BY f.id""",
        *zip(*keys, strict=True),
    )


async def lock_open(conn: Connection, schedule_ids: Collection[str]) -> list[Row]:
    """Each schedule's open firings, in firing order."""
    return await conn.fetch(
        f"""SELECT ctid, schedule_id, id, due_time, triggered FROM scheduler.firings
            WHERE {_OPEN} AND schedule_id = ANY ($1)
            ORDER BY schedule_id, due_time FOR UPDATE""",
        list(schedule_ids),
    )


def outcome_of(outcome: Outcome) -> schedule_pb2.FiringOutcome.ValueType:
    if outcome.quiet:
        return schedule_pb2.FIRING_OUTCOME_QUIET
    return _OUTCOMES.get(outcome.state) or schedule_pb2.FIRING_OUTCOME_FAILED


async def close(conn: Connection, rows: list[object], outcomes: list[Outcome]) -> None:
    await conn.execute(
        """UPDATE scheduler.firings f
           SET outcome = o.outcome, reason = o.reason, detail = o.detail, cause = o.cause,
               cost_micros = o.cost, withdrawal = NULL,
               start_time = 'epoch'::timestamptz + nullif(o.start, 0) * interval '1 microsecond',
               end_time = coalesce(
                   'epoch'::timestamptz + nullif(o.stop, 0) * interval '1 microsecond', now())
           FROM unnest($1::tid[], $2::int2[], $3::text[], $4::text[], $5::int2[], $6::int8[],
                       $7::int8[], $8::int8[])
               o (place, outcome, reason, detail, cause, cost, start, stop)
           WHERE f.ctid = o.place""",
        rows,
        [outcome_of(o) for o in outcomes],
        [o.reason for o in outcomes],
        [o.detail for o in outcomes],
        [o.cause for o in outcomes],
        [o.cost_micros for o in outcomes],
        [o.start_micros for o in outcomes],
        [o.end_micros for o in outcomes],
    )


async def delete_closed(conn: Connection, schedule_ids: Collection[str]) -> None:
    query = f"DELETE FROM scheduler.firings WHERE schedule_id = ANY ($1) AND NOT {_OPEN}"
    await conn.execute(query, list(schedule_ids))


async def owe_withdrawal(conn: Connection, schedule_ids: list[str], reason: str) -> bool:
    """True if any of the schedules, which must be locked, has an open firing."""
    status = await conn.execute(
        f"UPDATE scheduler.firings SET withdrawal = $2 WHERE {_OPEN} AND schedule_id = ANY ($1)",
        schedule_ids,
        reason,
    )
    return status != "UPDATE 0"


async def to_withdraw(conn: Executor, limit: int) -> list[Row]:
    return await conn.fetch(
        f"""SELECT schedule_id, id, user_id, withdrawal, start_by_time, time_limit_seconds
            FROM scheduler.firings WHERE withdrawal IS NOT NULL
            ORDER BY create_time LIMIT (SELECT {limit:d})"""
    )


async def withdrawn(conn: Executor, keys: Sequence[Key], reason: str) -> None:
    """A firing whose schedule was deleted since it was paused stays owed."""
    await conn.execute(
        f"UPDATE scheduler.firings SET withdrawal = NULL WHERE {_UNLOCKED} AND withdrawal = $3",
        *zip(*keys, strict=True),
        reason,
    )


async def any_open(conn: Executor, user_id: str) -> bool:
    query = f"SELECT EXISTS (SELECT FROM scheduler.firings WHERE {_OPEN} AND user_id = $1)"
    return bool(await conn.fetchval(query, user_id))


async def backlog(conn: Executor, limit: int | None) -> Row:
    """The first `limit` unacknowledged firings: their count, oldest and whether any is stuck."""
    [row] = await conn.fetch(
        f"""SELECT count(*), min(due_time) AS oldest, bool_or(now() - create_time >
                CASE WHEN handoff_failed THEN interval '3 seconds' ELSE '30 seconds' END) AS stuck
            FROM (SELECT * FROM scheduler.firings WHERE {_OPEN} AND outcome <> {RUNNING}
                  ORDER BY schedule_id, due_time LIMIT (SELECT $1::int)) pending""",
        limit,
    )
    return row


async def page(conn: Executor, schedule_id: str, before: str, limit: int) -> list[Row]:
    return await conn.fetch(
        """SELECT * FROM scheduler.firings WHERE schedule_id = $1 AND id < $2
           ORDER BY id DESC LIMIT (SELECT $3::int)""",
        *(schedule_id, before or "g", limit),
    )


async def expire(conn: Executor, age: timedelta, since: datetime, limit: int) -> datetime | None:
    """Deletes old firings, but for each schedule's newest. Gives where to go on from, if at all."""
    until: datetime | None = await conn.fetchval(
        """WITH bound AS (
               SELECT max(end_time) AS until FROM (
                   SELECT end_time FROM scheduler.firings
                   WHERE end_time > $2 AND end_time < now() - $1::interval
                   ORDER BY end_time LIMIT $3) old),
           deleted AS (
               DELETE FROM scheduler.firings WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM scheduler.firings f
                   WHERE end_time > $2 AND end_time <= (SELECT until FROM bound)
                     AND id < (SELECT max(id) FROM scheduler.firings
                               WHERE schedule_id = f.schedule_id)
                   FOR UPDATE SKIP LOCKED)))
           SELECT until FROM bound""",
        *(age, since, limit),
    )
    return until
