"""The deliveries table: one row for each entry that a webhook is owed."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from smallhours.runner.v1 import feed_pb2 as pb
from smallhours.service import checks
from smallhours.service.db import Connection, Executor, Row, Where
from smallhours.service.paging import Page
from smallhours_runner.journal import Reference

# A receiver that is slower than its feed would otherwise be owed more and more.
MAX_AGE = timedelta(days=3)
_BATCH = 1000


class NewDelivery(NamedTuple):
    id: str
    webhook_id: UUID
    cursor: int
    channel_id: str
    sequence: int
    charge_id: int
    run_id: str
    schedule_id: str


async def add(conn: Connection, owed: Sequence[NewDelivery]) -> None:
    await conn.execute(
        f"""INSERT INTO runner.deliveries ({", ".join(NewDelivery._fields)})
            SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::bigint[], $4::text[], $5::bigint[],
                                 $6::bigint[], $7::text[], $8::text[])""",
        *zip(*owed, strict=True),
    )


def reference(row: Row) -> Reference:
    # A message or a charge names its run too, but is not that run's own entry.
    run_id = "" if row["sequence"] or row["charge_id"] else row["run_id"]
    return Reference(row["cursor"], row["channel_id"], row["sequence"], row["charge_id"], run_id)


async def due(conn: Executor, webhook_id: UUID, limit: int) -> list[Row]:
    """Nothing once the webhook is gone."""
    return await conn.fetch(
        """SELECT * FROM runner.deliveries
           WHERE webhook_id = $1 AND state = 1 AND next_attempt_time <= now()
             AND EXISTS (SELECT FROM runner.webhooks WHERE id = $1)
           ORDER BY next_attempt_time, cursor LIMIT $2""",
        webhook_id,
        limit,
    )


async def record(
    conn: Executor, attempts: Sequence[tuple[UUID, int, str, timedelta | None]]
) -> None:
    """Each is a delivery's id, its new state, what it met and the wait until its next attempt."""
    await conn.executemany(
        """UPDATE runner.deliveries
           SET state = $2, detail = $3, next_attempt_time = now() + $4, attempts = attempts + 1
           WHERE id = $1 AND next_attempt_time IS NOT NULL""",
        attempts,
    )


async def listed(
    conn: Executor, webhook_ids: list[UUID] | None, request: pb.ListDeliveriesRequest, page: Page
) -> list[Row]:
    """Newest first. None stands for every webhook."""
    where = Where()
    schedule_id = checks.text("schedule_id", request.schedule_id, checks.MAX_ID).strip().lower()
    where.add_given("schedule_id = {} AND schedule_id <> ''", schedule_id)
    if request.state:
        where.add(f"state = {request.state:d}")  # spelled out, for the partial index
    if page.after:
        where.add("id < {}", *page.after)
    limit = where.arg(page.limit)
    newest = f"ORDER BY id DESC LIMIT {limit}"
    if webhook_ids is None:
        where.add("(SELECT true FROM runner.webhooks WHERE webhooks.id = webhook_id)")
        query = f"SELECT * FROM runner.deliveries WHERE {where} {newest}"
    else:
        if schedule_id or request.state not in (0, pb.DELIVERY_STATE_DELIVERED):
            its_own = f"webhook_id = wanted AND {where} ORDER BY id DESC"
        else:
            # Only the webhook's index gives this order. If one webhook has most of the rows, the
            # planner would walk the primary key through them all to list another's.
            its_own = f"""webhook_id BETWEEN wanted AND wanted AND {where}
                          ORDER BY webhook_id DESC, id DESC"""
        query = f"""SELECT found.* FROM unnest({where.arg(webhook_ids)}::uuid[]) wanted, LATERAL (
                        SELECT * FROM runner.deliveries WHERE {its_own} LIMIT {limit}
                    ) found {newest}"""
    return await conn.fetch(query, *where.args)


async def failures(
    conn: Executor, user_id: str, schedule_id: str, run_ids: Sequence[str]
) -> dict[str, str]:
    """By run, what a delivery that one of this user's webhooks gave up on last met."""
    rows = await conn.fetch(
        """SELECT run_id, detail FROM runner.deliveries
           WHERE schedule_id = $2 AND schedule_id <> '' AND state + 0 = 3 AND run_id = ANY ($3)
             AND webhook_id::text IN (SELECT id::text FROM runner.webhooks WHERE user_id = $1)""",
        *(user_id, schedule_id, run_ids),
    )
    return {row["run_id"]: row["detail"] for row in rows}


def as_delivery(row: Row) -> pb.Delivery:
    plain = ("state", "attempts", "detail", "run_id", "schedule_id")
    return pb.Delivery(
        id=str(row["id"]),
        webhook_id=str(row["webhook_id"]),
        **{name: row[name] for name in (*plain, "create_time", "next_attempt_time")},
    )


async def give_up_stale(conn: Executor) -> int:
    status = await conn.execute(
        f"""UPDATE runner.deliveries SET state = 3, next_attempt_time = NULL, detail = $2
            WHERE next_attempt_time IS NOT NULL AND create_time < now() - $1::interval
              AND id = ANY (ARRAY(
                  SELECT id FROM runner.deliveries WHERE state = 1 ORDER BY id LIMIT {_BATCH}))""",
        MAX_AGE,
        f"It was still waiting after {MAX_AGE.days} days: the receiver is not keeping up.",
    )
    return int(status.removeprefix("UPDATE "))


async def expire(conn: Executor, age: timedelta) -> bool:
    """Deletes a batch of old, finished deliveries. True when more may be due."""
    status = await conn.execute(
        f"""DELETE FROM runner.deliveries WHERE create_time < now() - $1::interval
            AND id = ANY (ARRAY(
                SELECT id FROM runner.deliveries WHERE state <> 1 ORDER BY id LIMIT {_BATCH}))""",
        age,
    )
    return status == f"DELETE {_BATCH}"
