"""Which users are disabled."""

from smallhours.service.db import Executor


async def disable(conn: Executor, user_id: str) -> bool:
    """True if that changed anything."""
    query = "INSERT INTO grants.disabled_users VALUES ($1) ON CONFLICT DO NOTHING RETURNING true"
    return bool(await conn.fetchval(query, user_id))


async def enable(conn: Executor, user_id: str) -> bool:
    """True if that changed anything."""
    query = "DELETE FROM grants.disabled_users WHERE user_id = $1 RETURNING true"
    return bool(await conn.fetchval(query, user_id))


async def is_disabled(conn: Executor, user_id: str) -> bool:
    query = "SELECT true FROM grants.disabled_users WHERE user_id = $1"
    return bool(await conn.fetchval(query, user_id))
