"""Deletes old firings in small batches. If this dies, the next pass starts from the oldest."""

from datetime import timedelta

from smallhours.service.db import Database
from smallhours_scheduler import firings
from smallhours_scheduler.stored import EPOCH

EVERY = 3600.0
_BATCH = 1000


class Retention:
    def __init__(self, db: Database, age: timedelta) -> None:
        self._db = db
        self._age = age
        self._since = EPOCH

    async def step(self) -> float:
        until = await firings.expire(self._db.pool, self._age, self._since, _BATCH)
        self._since = until or EPOCH
        return 0.05 if until else min(EVERY, max(self._age.total_seconds(), 1))
