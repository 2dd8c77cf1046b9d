"""Erases a user's webhooks. The journal and the deliveries hold only references."""

from smallhours.service.db import Database


async def forget(db: Database, user_id: str, _pseudonym: str) -> bool:
    await db.pool.execute("DELETE FROM runner.webhooks WHERE user_id = $1", user_id)
    return True
