"""What an agent privately remembers in a channel. The workspace never shows it."""

from datetime import timedelta

from smallhours import errors
from smallhours.service.db import Connection, Database, Executor
from smallhours_runner.channels import directory
from smallhours_runner.turn import MemoryChange

_ITS = "channel_id = $1 AND agent_id = $2"


async def load(conn: Executor, channel_id: str, agent_id: str) -> tuple[int, dict[str, bytes]]:
    """The version, 0 before the first save, and the values as of that version."""
    rows = await conn.fetch(
        "SELECT version, key, value FROM runner.memories"
        f" LEFT JOIN runner.memory_values USING (channel_id, agent_id) WHERE {_ITS}",
        channel_id,
        agent_id,
    )
    values = {row["key"]: row["value"] for row in rows if row["key"] is not None}
    return rows[0]["version"] if rows else 0, values


async def save(conn: Connection, channel_id: str, agent_id: str, change: MemoryChange) -> None:
    """In a transaction. Raises Aborted, and changes nothing, if another run has saved since."""
    its = channel_id, agent_id
    await directory.lock_one(conn, channel_id)
    version = await conn.fetchval(f"SELECT version FROM runner.memories WHERE {_ITS}", *its) or 0
    if version != change.read_version:
        raise errors.Aborted(
            "MEMORY_CHANGED", "Another run of this agent finished first in the same channel."
        )
    kept = {key: value for key, value in change.values.items() if value is not None}
    await conn.execute(
        f"""WITH advanced AS (
                INSERT INTO runner.memories (channel_id, agent_id, version) VALUES ($1, $2, $3)
                ON CONFLICT (channel_id, agent_id) DO UPDATE SET version = $3, update_time = now()
            ), dropped AS (DELETE FROM runner.memory_values WHERE {_ITS} AND key = ANY ($4))
            INSERT INTO runner.memory_values (channel_id, agent_id, key, value)
            SELECT $1, $2, unnest($5::text[]), unnest($6::bytea[])
            ON CONFLICT (channel_id, agent_id, key) DO UPDATE SET value = excluded.value""",
        *its,
        version + 1,
        [key for key in change.values if key not in kept],
        list(kept),
        list(kept.values()),
    )


async def expire(db: Database, agent_id: str, path: str, age: timedelta) -> bool:
    """Deletes a few old memories, of channels that lack the file. False when none was left."""
    stale = """agent_id = $1 AND update_time < now() - $3::interval AND NOT EXISTS (
        SELECT FROM runner.files f WHERE f.channel_id = m.channel_id AND f.path = $2)"""
    args = agent_id, path, age
    found = await db.pool.fetch(
        f"SELECT channel_id FROM runner.memories m WHERE {stale} LIMIT 10", *args
    )
    if channel_ids := [row[0] for row in found]:
        async with db.transaction() as conn:
            # A save writes only what has changed, so the rest must not go from under it.
            await directory.lock(conn, channel_ids)
            await conn.execute(
                f"""WITH gone AS (
                        DELETE FROM runner.memories m WHERE channel_id = ANY ($4) AND {stale}
                        RETURNING channel_id)
                    DELETE FROM runner.memory_values WHERE agent_id = $1
                        AND channel_id = ANY (ARRAY(SELECT channel_id FROM gone))""",
                *(*args, channel_ids),
            )
    return bool(found)
