"""Deletes old feed entries and deliveries in batches. Dying here only leaves some for later."""

from datetime import timedelta

from smallhours.service.db import Database
from smallhours_runner import journal
from smallhours_runner.feed import deliveries, sender, webhooks


async def step(db: Database, age: timedelta | None) -> float | None:
    # With no reader and no webhook nobody else gives out cursors, and retention goes by them.
    more = await journal.place(db)
    if stale := await deliveries.give_up_stale(db.pool):
        sender.ATTEMPTS.labels("failed").inc(stale)
        more = True
    if age is not None:
        head = await webhooks.head(db.pool)
        more |= await journal.expire(db, age, keep_after=head[1] if head else None)
        more |= await deliveries.expire(db.pool, age)
    return 0.05 if more else None
