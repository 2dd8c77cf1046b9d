"""Erases a user's webhooks. The journal and the deliveries hold only references."""

from smallhours.service.db import Database
from smallhours_runner.feed import webhooks


async def forget(db: Database, user_id: str, _pseudonym: str) -> bool:
    await webhooks.delete_owned(db.pool, [user_id])
    return True
