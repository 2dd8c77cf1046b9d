"""Erases a user from channels.

Their private channel goes, and any that they made and nobody else is in. In the others go their
membership, the messages written by or for them, and the files that they wrote last.
"""

from smallhours.service.db import Connection, Database
from smallhours_runner.channels import directory, members

_THEIRS = (
    ("members", "user_id = $1", 1000),
    ("messages", f"user_id = $1 AND NOT starts_with(channel_id, '{members.PRIVATE}')", 5000),
    ("files", "user_id = $1", 100),
)


async def forget(db: Database, user_id: str, pseudonym: str) -> bool:
    """Erases a batch. True when nothing was left."""
    async with db.transaction() as conn:
        if await _delete(db, conn, members.private_channel_id(user_id)):
            return False
        made = "SELECT id FROM runner.channels WHERE creator_id = $1 LIMIT 1 FOR NO KEY UPDATE"
        if channel_id := await conn.fetchval(made, user_id):
            shared = set(await members.of_channel(conn, channel_id)) - {user_id}
            if shared or not await _delete(db, conn, channel_id):
                await conn.execute(
                    "UPDATE runner.channels SET name = '', creator_id = NULL WHERE id = $1",
                    channel_id,
                )
            return False
        for table, theirs, batch in _THEIRS:
            status = await conn.execute(
                f"""DELETE FROM runner.{table} WHERE {theirs} AND ctid = ANY (ARRAY(
                    SELECT ctid FROM runner.{table} WHERE {theirs} LIMIT {batch}))""",
                user_id,
            )
            if status != "DELETE 0":
                return False
    return True


async def forget_memory(db: Database, user_id: str, agent_id: str, path: str) -> bool:
    """Erases what an agent made of a file, in the user's channels where nobody else's will remain.

    Call it before `forget`, which takes the way to find them. True when nothing was left.
    """
    async with db.transaction() as conn:
        rows = await conn.fetch(
            """SELECT channel_id FROM runner.memories m
               WHERE agent_id = $2 AND channel_id = ANY (ARRAY(
                   SELECT channel_id FROM runner.members WHERE user_id = $1
                   UNION SELECT channel_id FROM runner.files WHERE user_id = $1))
               AND NOT EXISTS (SELECT FROM runner.files f
                               WHERE f.channel_id = m.channel_id AND path = $3 AND user_id <> $1)
               LIMIT 10""",
            *(user_id, agent_id, path),
        )
        if channel_ids := [row[0] for row in rows]:
            await directory.lock(conn, channel_ids)
            for table in ("memories", "memory_values"):
                await conn.execute(
                    f"DELETE FROM runner.{table} WHERE channel_id = ANY ($1) AND agent_id = $2",
                    *(channel_ids, agent_id),
                )
    return not rows


async def _delete(db: Database, conn: Connection, channel_id: str) -> bool:
    """True while there was something to do."""
    return (
        await directory.close(db, conn, channel_id) or await directory.empty(conn, channel_id) > 0
    )
