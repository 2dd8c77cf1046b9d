"""The append-only ledger. An entry and the change to its account are one statement."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from google.protobuf.message import Message

from smallhours.runner.v1 import credits_pb2 as pb
from smallhours.service import checks
from smallhours.service.db import Connection, Executor, Row, Where
from smallhours.service.paging import Page

_PLAIN = (
    *("user_id", "kind", "subscription_micros", "purchased_micros"),
    *("run_id", "schedule_id", "agent_id", "reason", "reference"),
)


async def book(
    conn: Connection, entry: pb.LedgerEntry, *, labels_json: str = "", asked: str = ""
) -> Row:
    """Under the account's lock. The account's CHECKs refuse to go below what is held."""
    [row] = await conn.fetch(
        f"""WITH moved AS (
                UPDATE runner.accounts SET subscription_micros = subscription_micros + $3,
                    purchased_micros = purchased_micros + $4 WHERE user_id = $1)
            INSERT INTO runner.ledger ({", ".join(_PLAIN)}, labels, price, usage, asked)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) RETURNING *""",
        *(getattr(entry, name) for name in _PLAIN),
        labels_json or "{}",
        _as_json(entry.price) if entry.HasField("price") else None,
        _as_json(entry.usage) if entry.HasField("usage") else None,
        asked,
    )
    return row


def _as_json(message: Message) -> str:
    # Not protobuf's JSON, which writes integers as strings: these can be summed in SQL.
    return json.dumps({field.name: value for field, value in message.ListFields()})


def as_entry(row: Row) -> pb.LedgerEntry:
    return pb.LedgerEntry(
        **{name: row[name] for name in ("id", "create_time", *_PLAIN)},
        **{name: json.loads(row[name]) for name in ("labels", "price", "usage") if row[name]},
    )


async def by_reference(conn: Executor, user_id: str, kind: int, reference: str) -> Row | None:
    return await conn.fetchrow(
        "SELECT * FROM runner.ledger"
        " WHERE user_id = $1 AND kind = $2 AND reference = $3 AND reference <> ''",
        user_id,
        kind,
        reference,
    )


async def by_ids(conn: Executor, ids: Sequence[int]) -> dict[int, pb.LedgerEntry]:
    rows = await conn.fetch("SELECT * FROM runner.ledger WHERE id = ANY ($1)", ids) if ids else []
    return {row["id"]: as_entry(row) for row in rows}


async def spent_by_schedules(
    conn: Executor, schedule_ids: Sequence[str], since: Sequence[datetime]
) -> list[int]:
    """What each schedule has been charged from its own time on."""
    rows = await conn.fetch(
        """SELECT (SELECT -sum(subscription_micros + purchased_micros) FROM runner.ledger
                   WHERE schedule_id = asked.id AND schedule_id <> '' AND create_time >= since)
           FROM unnest($1::text[], $2::timestamptz[]) WITH ORDINALITY asked (id, since, position)
           ORDER BY position""",
        schedule_ids,
        since,
    )
    return [int(row[0] or 0) for row in rows]


async def with_purchased_credit(conn: Executor, user_ids: Iterable[str]) -> set[str]:
    rows = await conn.fetch(
        "SELECT user_id FROM runner.accounts WHERE user_id = ANY ($1) AND purchased_micros > 0",
        list(user_ids),
    )
    return {row["user_id"] for row in rows}


def _matching(user_id: str, only: pb.LedgerFilter) -> Where:
    where = Where()
    where.add_given("user_id = {}", user_id)
    for name in ("run_id", "schedule_id"):
        wanted = checks.text(f"filter.{name}", getattr(only, name), checks.MAX_ID)
        where.add_given(f"{name} = {{}} AND {name} <> ''", wanted.strip().lower())
    if labels := checks.labels("filter.labels", only.labels):
        where.add("labels @> {} AND labels <> '{{}}'", json.dumps(labels))
    if only.HasField("start_time"):
        where.add("create_time >= {}", only.start_time.ToDatetime(UTC))
    if only.HasField("end_time"):
        where.add("create_time < {}", only.end_time.ToDatetime(UTC))
    return where


async def entries(conn: Executor, user_id: str, only: pb.LedgerFilter, page: Page) -> list[Row]:
    """Newest first. An empty `user_id` means everyone's."""
    where = _matching(user_id, only)
    if page.after:
        where.add("(create_time, id) < ({}, {})", *page.after)
    limit = where.arg(page.limit)
    return await conn.fetch(
        f"SELECT * FROM runner.ledger WHERE {where}"
        f" ORDER BY create_time DESC, id DESC LIMIT {limit}",
        *where.args,
    )


async def sums(
    conn: Executor, user_id: str, request: pb.SumLedgerRequest, page: Page
) -> list[pb.LedgerSum]:
    """Charges, summed by the request's key."""
    where = _matching(user_id, request.filter)
    where.add(f"kind = {pb.ENTRY_KIND_CHARGE}")
    key = f'({_group_key(request, where)}) COLLATE "C"'
    if request.group_by == pb.GROUP_BY_RUN:
        where.add("run_id <> ''")  # true of every charge, and lets a page be read off the index
    if page.after:
        where.add(f"{key} > {{}}", *page.after)
    limit = where.arg(page.limit)
    rows = await conn.fetch(
        f"""SELECT {key} AS key, -sum(subscription_micros)::bigint AS subscription_micros,
                -sum(purchased_micros)::bigint AS purchased_micros, count(*) AS charges
            FROM runner.ledger WHERE {where} GROUP BY 1 ORDER BY 1 LIMIT {limit}""",
        *where.args,
    )
    return [pb.LedgerSum(**dict(row)) for row in rows]


def _group_key(request: pb.SumLedgerRequest, where: Where) -> str:
    zone = checks.zone(request.time_zone)
    match request.group_by:
        case pb.GROUP_BY_RUN:
            return "run_id"
        case pb.GROUP_BY_SCHEDULE:
            return "schedule_id"
        case pb.GROUP_BY_LABEL:
            label = checks.text("label_key", request.label_key, 63, required=True)
            return f"coalesce(labels ->> {where.arg(label)}::text, '')"
        case pb.GROUP_BY_DAY:
            return f"to_char(create_time AT TIME ZONE {where.arg(zone.key)}, 'YYYY-MM-DD')"
        case _:
            return "''::text"
