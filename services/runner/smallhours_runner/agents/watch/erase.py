"""Erases the snapshots of the pages that a user's watchlist named."""

from smallhours.service.db import Database
from smallhours_runner.channels import erase


async def forget(db: Database, user_id: str, _pseudonym: str) -> bool:
    return await erase.forget_memory(db, user_id, "competitor-watch", "watchlist.csv")
