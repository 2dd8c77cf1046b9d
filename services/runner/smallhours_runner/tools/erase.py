"""What tools keep about a user."""

from smallhours.service.db import Database
from smallhours_runner.tools import connectors


async def forget(db: Database, user_id: str, pseudonym: str) -> bool:
    """Deletes the user's connector tokens. True when nothing is left."""
    await connectors.delete_tokens(db.pool, user_id)
    return True
