"""Who is in a channel, and how far each has read."""

import hashlib
from collections.abc import Iterable, Sequence

from smallhours.service import checks
from smallhours.service.db import Connection, Executor
from smallhours.type.v1.access_pb2 import ROLE_GRANT, Principal

PRIVATE = "private-"
MAX_MEMBERS = 10_000


def private_channel_id(user_id: str) -> str:
    return PRIVATE + hashlib.sha256(user_id.encode()).hexdigest()[:32]


async def ensure_private(conn: Executor, user_ids: Iterable[str]) -> None:
    """Makes the private channels that these users do not have yet."""
    wanted = {(private_channel_id(user_id), user_id) for user_id in set(user_ids)}
    if missing := sorted(wanted - await current(conn, wanted)):
        await conn.execute(
            """WITH made AS (
                   INSERT INTO runner.channels (id) SELECT unnest($1::text[])
                   ON CONFLICT (id) DO UPDATE SET deleted = false RETURNING id, last_sequence)
               INSERT INTO runner.members (channel_id, user_id, read_sequence)
               SELECT id, ($2::text[])[array_position($1, id)], last_sequence FROM made
               ON CONFLICT DO NOTHING""",
            *zip(*missing, strict=True),
        )


async def current(conn: Executor, pairs: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Those of the (channel, user) pairs in which the user is a member."""
    if not (asked := list(set(pairs))):
        return set()
    # LIMIT keeps this one lookup a pair, however small the table was when it was planned.
    found = await conn.fetchval(
        """SELECT array_agg(position) FROM unnest($1::text[], $2::text[])
               WITH ORDINALITY asked (channel_id, user_id, position),
           LATERAL (SELECT FROM runner.members
                    WHERE channel_id = asked.channel_id AND user_id = asked.user_id LIMIT 1) m""",
        *zip(*asked, strict=True),
    )
    return {asked[position - 1] for position in found or ()}


async def readable(conn: Executor, caller: Principal, channel_id: str) -> str:
    """As `require`, but makes nothing: a private channel that was never used reads as empty."""
    private = private_channel_id(caller.user_id)
    is_grant = caller.role == ROLE_GRANT
    channel_id = channel_id or (caller.channel_id if is_grant else private)
    checks.text("channel_id", channel_id, checks.MAX_ID)
    in_reach = not is_grant or channel_id == caller.channel_id
    if in_reach and (channel_id == private or await current(conn, [(channel_id, caller.user_id)])):
        return channel_id
    raise checks.not_found("channel", channel_id)


async def require(conn: Executor, caller: Principal, channel_id: str) -> str:
    """The id of a channel that the caller is in. Empty means a grant's, else the private one."""
    channel_id = await readable(conn, caller, channel_id)
    if channel_id.startswith(PRIVATE):
        await ensure_private(conn, [caller.user_id])
    return channel_id


async def of_channel(conn: Executor, channel_id: str) -> list[str]:
    rows = await conn.fetch(
        "SELECT user_id FROM runner.members WHERE channel_id = $1 ORDER BY user_id", channel_id
    )
    return [row["user_id"] for row in rows]


async def replace(
    conn: Connection, channel_id: str, user_ids: Iterable[str], last_sequence: int
) -> tuple[list[str], list[str]]:
    """Under the channel's lock. Gives those who joined, with nothing unread, and those who left."""
    before, after = set(await of_channel(conn, channel_id)), set(user_ids)
    joined, left = sorted(after - before), sorted(before - after)
    await conn.execute(
        "DELETE FROM runner.members WHERE channel_id = $1 AND user_id = ANY ($2)", channel_id, left
    )
    await conn.execute(
        "INSERT INTO runner.members (channel_id, user_id, read_sequence)"
        " SELECT $1, unnest($2::text[]), $3",
        channel_id,
        joined,
        last_sequence,
    )
    return joined, left


async def mark_read(conn: Executor, marks: Sequence[tuple[str, str, int]]) -> None:
    """Moves each (channel, user) forward to a sequence number, and never back."""
    await conn.executemany(
        "UPDATE runner.members SET read_sequence = $3"
        " WHERE channel_id = $1 AND user_id = $2 AND read_sequence < $3",
        marks,
    )
