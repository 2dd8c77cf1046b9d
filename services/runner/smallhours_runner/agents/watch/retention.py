"""Deletes the snapshots of abandoned watches. Dying here only leaves some for the next round.

While a channel has its watchlist, a run can come at any time, so its baselines are current. A run
itself drops those of pages that have left the list.
"""

from datetime import timedelta

from smallhours.service.db import Database
from smallhours_runner.channels import memory


async def step(db: Database, age: timedelta) -> float | None:
    return 0.1 if await memory.expire(db, "competitor-watch", "watchlist.csv", age) else None
