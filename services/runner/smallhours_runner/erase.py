"""The runner's part of erasing a user. Each step takes a batch, and is safe to repeat."""

from smallhours.service import audit, requests
from smallhours.service.db import Database
from smallhours_runner.agents.watch import erase as watch
from smallhours_runner.channels import erase as channels
from smallhours_runner.credits import erase as credits
from smallhours_runner.feed import erase as feed
from smallhours_runner.runs import erase as runs
from smallhours_runner.tools import erase as tools


async def forget(db: Database, user_id: str, pseudonym: str) -> bool:
    """True when nothing is left. Runs go first, since a live one would write to all the rest."""
    for part in (runs, tools, feed, watch, channels, credits):
        if not await part.forget(db, user_id, pseudonym):
            return False
    await requests.forget(db, db.pool, user_id)
    return await audit.forget(db, db.pool, user_id, pseudonym)
