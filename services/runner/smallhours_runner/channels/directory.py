"""The channels themselves. Whoever changes what is in one holds the lock on its row."""

from collections.abc import Iterable

from smallhours import errors
from smallhours.runner.v1.channels_pb2 import Channel
from smallhours.service import checks
from smallhours.service.db import Connection, Database, Executor, Row
from smallhours_runner.channels import members

# Notified, by channel id, when a message is posted or a member leaves.
TOPIC = "channel"
_CONTENTS = {"messages": 5000, "files": 100, "memory_values": 500, "memories": 5000}


async def lock(conn: Connection, channel_ids: Iterable[str]) -> dict[str, int]:
    """The last sequence number of each that exists. Locks in id order, so as not to deadlock."""
    rows = await conn.fetch(
        "SELECT id, last_sequence FROM runner.channels WHERE id = ANY ($1) AND NOT deleted"
        " ORDER BY id FOR NO KEY UPDATE",
        list(channel_ids),
    )
    return {row[0]: row[1] for row in rows}


async def lock_one(conn: Connection, channel_id: str) -> int:
    if not (found := await lock(conn, [channel_id])):
        raise checks.not_found("channel", channel_id)
    return found[channel_id]


def shared_id(field: str, channel_id: str) -> str:
    """An id that a host may put, fill or delete a channel under."""
    if checks.user_id(field, channel_id).startswith(members.PRIVATE):
        raise checks.invalid(field, f"must not begin with {members.PRIVATE!r}, which is reserved")
    return channel_id


async def put(conn: Connection, channel_id: str, name: str, creator_id: str | None = None) -> None:
    deleted = await conn.fetchval(
        """INSERT INTO runner.channels (id, name, creator_id) VALUES ($1, $2, $3)
           ON CONFLICT (id) DO UPDATE SET name = $2 RETURNING deleted""",
        channel_id,
        name,
        creator_id,
    )
    if not deleted:
        return
    leftovers = (
        f"EXISTS (SELECT FROM runner.{table} WHERE channel_id = $1)" for table in _CONTENTS
    )
    if await conn.fetchval(f"SELECT {' OR '.join(leftovers)}", channel_id):
        raise errors.FailedPrecondition(
            "CHANNEL_BEING_DELETED",
            "A channel with this id is only partly deleted. Call DeleteChannel again to finish.",
        )
    await conn.execute("UPDATE runner.channels SET deleted = false WHERE id = $1", channel_id)


async def get(conn: Executor, channel_id: str, user_id: str) -> Channel:
    """With its members, and the unread count of `user_id`."""
    rows = await _describe(conn, "SELECT $2::text", user_id, channel_id)
    if not rows[0]["live"] and channel_id != members.private_channel_id(user_id):
        raise checks.not_found("channel", channel_id)
    channel = _channel(rows[0])
    channel.member_ids.extend(
        await members.of_channel(conn, channel_id) if rows[0]["live"] else [user_id]
    )
    return channel


async def of_user(conn: Executor, user_id: str, after: str, limit: int) -> list[Channel]:
    """By id. The private channel is among them even before its first use."""
    ids = """(SELECT channel_id FROM runner.members WHERE user_id = $1 AND channel_id > $2
              ORDER BY channel_id LIMIT $3)
             UNION SELECT $4::text WHERE $4 > $2 COLLATE "C" ORDER BY 1 LIMIT $3"""
    rows = await _describe(conn, ids, user_id, after, limit, members.private_channel_id(user_id))
    return [_channel(row) for row in rows]


async def _describe(conn: Executor, ids: str, user_id: str, *args: object) -> list[Row]:
    return await conn.fetch(
        f"""SELECT wanted.id, name, last_sequence, live, last_sequence - (
                SELECT read_sequence FROM runner.members
                WHERE channel_id = wanted.id AND user_id = $1) AS unread_count
            FROM ({ids}) wanted (id) LEFT JOIN LATERAL (
                SELECT name, last_sequence, true AS live FROM runner.channels
                WHERE id = wanted.id AND NOT deleted LIMIT 1) channel ON true
            ORDER BY wanted.id""",
        user_id,
        *args,
    )


def _channel(row: Row) -> Channel:
    return Channel(
        private=row["id"].startswith(members.PRIVATE),
        **{name: row[name] for name in ("id", "name", "last_sequence", "unread_count")},
    )


async def close(db: Database, conn: Connection, channel_id: str) -> bool:
    """Ends every membership and stops all writes, ahead of `empty`. False if it was not open."""
    closed = await conn.fetchval(
        "UPDATE runner.channels SET deleted = true, name = '' WHERE id = $1 AND NOT deleted"
        " RETURNING true",
        channel_id,
    )
    if closed:
        await members.replace(conn, channel_id, (), 0)
        await db.notify(conn, TOPIC, [channel_id])
    return bool(closed)


async def empty(conn: Connection, channel_id: str) -> int:
    """Deletes a batch of what a closed channel holds, and says how many rows that was."""
    if not await conn.fetchval(
        "SELECT deleted FROM runner.channels WHERE id = $1 FOR NO KEY UPDATE", channel_id
    ):
        return 0
    deleted = 0
    for table, batch in _CONTENTS.items():
        status = await conn.execute(
            f"""DELETE FROM runner.{table} WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM runner.{table} WHERE channel_id = $1 LIMIT {batch}))""",
            channel_id,
        )
        deleted += int(status.removeprefix("DELETE "))
    return deleted
