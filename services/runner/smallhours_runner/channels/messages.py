"""A channel's transcript. Numbers are given under the channel's lock, so they commit in order."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from smallhours.runner.v1.channels_pb2 import AUTHOR_USER, Author, Message
from smallhours.service.db import Connection, Database, Executor, Row
from smallhours.service.paging import MAX_BYTES
from smallhours_runner import journal
from smallhours_runner.channels import directory, members

MAX_TEXT = 100_000
END = 2**63 - 1
_SHOWN = (
    *("channel_id", "sequence", "create_time", "author", "text", "user_id", "agent_id"),
    *("run_id", "schedule_id", "notice_kind", "notice_reason"),
)


class NewMessage(NamedTuple):
    channel_id: str
    author: Author.ValueType
    text: str
    user_id: str = ""
    agent_id: str = ""
    run_id: str = ""
    schedule_id: str = ""
    notice_kind: str = ""
    notice_reason: str = ""
    dedupe_key: str = ""


async def post(db: Database, conn: Connection, messages: Sequence[NewMessage]) -> list[int | None]:
    """Each message's sequence number, or None if its channel is gone. Call it in a transaction.

    A `dedupe_key` that the channel has seen posts nothing, and gives the first message's number.
    """
    if not messages:
        return []
    last = await directory.lock(conn, {message.channel_id for message in messages})
    seen = await _already_posted(conn, [message for message in messages if message.dedupe_key])
    answers: list[int | None] = []
    fresh: list[NewMessage] = []
    places: list[tuple[str, int]] = []
    for message in messages:
        channel_id, key = message.channel_id, message.dedupe_key
        if channel_id not in last:
            answers.append(None)
        elif key and (channel_id, key) in seen:
            answers.append(seen[channel_id, key])
        else:
            sequence = last[channel_id] = last[channel_id] + 1
            if key:
                seen[channel_id, key] = sequence
            answers.append(sequence)
            fresh.append(message)
            places.append((channel_id, sequence))
    if fresh:
        await _store(conn, fresh, [sequence for _, sequence in places], last)
        await journal.append(db, conn, messages=places)
        await db.notify(conn, directory.TOPIC, last)
    return answers


async def _already_posted(conn: Connection, keyed: list[NewMessage]) -> dict[tuple[str, str], int]:
    if not keyed:
        return {}
    rows = await conn.fetch(
        """SELECT * FROM unnest($1::text[], $2::text[]) asked (channel_id, key), LATERAL (
               SELECT sequence FROM runner.messages WHERE channel_id = asked.channel_id
               AND dedupe_key = asked.key AND dedupe_key <> '' LIMIT 1) first""",
        [message.channel_id for message in keyed],
        [message.dedupe_key for message in keyed],
    )
    return {(row["channel_id"], row["key"]): row["sequence"] for row in rows}


async def _store(
    conn: Connection, fresh: list[NewMessage], sequences: list[int], last: dict[str, int]
) -> None:
    channel_ids, authors, texts, *others = zip(*fresh, strict=True)
    # The new numbers are looked up in an object and not joined, which leaves one possible plan.
    await conn.execute(
        f"""WITH advanced AS (
                UPDATE runner.channels SET last_sequence = ($2::jsonb -> id)::bigint
                WHERE id = ANY ($1))
            INSERT INTO runner.messages (sequence, {", ".join(NewMessage._fields)})
            SELECT unnest($3::bigint[]), unnest($4::text[]), unnest($5::smallint[]),
                unnest($6::text[]), unnest($7::text[]), unnest($8::text[]), unnest($9::text[]),
                unnest($10::text[]), unnest($11::text[]), unnest($12::text[]),
                unnest($13::text[])""",
        list(last),
        json.dumps(last),
        sequences,
        channel_ids,
        authors,
        # A model can write NUL, which PostgreSQL cannot store.
        [text.replace("\0", "\ufffd") for text in texts],
        *others,
    )
    if AUTHOR_USER in authors:
        own = [(m, n) for m, n in zip(fresh, sequences, strict=True) if m.author == AUTHOR_USER]
        await members.mark_read(conn, [(m.channel_id, m.user_id, n) for m, n in own])


async def between(
    conn: Executor, channel_id: str, after: int, before: int, limit: int, *, newest_first: bool
) -> list[Message]:
    """Stops early once it holds a message more than fits a page, so memory stays bounded."""
    order = "ORDER BY sequence DESC" if newest_first else "ORDER BY sequence"
    rows = await conn.fetch(
        f"""SELECT {", ".join(_SHOWN)} FROM (
                SELECT *, sum(octet_length(text)) OVER (
                    {order} ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS earlier_bytes
                FROM runner.messages WHERE channel_id = $1 AND sequence > $2 AND sequence < $3
                {order} LIMIT $4) page
            WHERE coalesce(earlier_bytes, 0) <= {MAX_BYTES} {order}""",
        channel_id,
        after,
        before,
        limit,
    )
    return [_message(row) for row in rows]


async def tail(
    conn: Executor, channel_id: str, limit: int, before_sequence: int = 0
) -> list[Message]:
    """The latest messages, oldest first."""
    latest = await between(conn, channel_id, 0, before_sequence or END, limit, newest_first=True)
    return latest[::-1]


async def at(conn: Executor, places: Sequence[tuple[str, int]]) -> dict[tuple[str, int], Message]:
    """The messages that still exist at these (channel, sequence) places."""
    if not places:
        return {}
    rows = await conn.fetch(
        f"""SELECT found.* FROM unnest($1::text[], $2::bigint[]) asked (id, number), LATERAL (
                SELECT {", ".join(_SHOWN)} FROM runner.messages
                WHERE channel_id = asked.id AND sequence = asked.number LIMIT 1) found""",
        *zip(*places, strict=True),
    )
    return {(row["channel_id"], row["sequence"]): _message(row) for row in rows}


def _message(row: Row) -> Message:
    return Message(**dict(row))
