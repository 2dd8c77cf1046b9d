"""Tells the runner not to start the open firings of schedules that were switched off or deleted.

The debt is marked on the firing in the transaction of the change, and cleared after the runner has
answered. If this dies in between, the calls are made again, which changes nothing.
"""

import asyncio
from collections.abc import Awaitable

from smallhours.grants.v1.grants_pb2 import RevokeGrantsRequest
from smallhours.runner.v1.handoff_pb2 import WithdrawRunsRequest
from smallhours.service.db import Database
from smallhours_scheduler import firings, settle
from smallhours_scheduler.handoff import last_grant_expiry
from smallhours_scheduler.neighbours import Neighbours

_BATCH = 1000


async def withdraw(db: Database, near: Neighbours) -> float | None:
    rows = await firings.to_withdraw(db.pool, _BATCH)
    if not rows:
        return None
    request = WithdrawRunsRequest()
    for row in rows:
        reason = row["withdrawal"]
        deleted = reason == firings.DELETED
        request.withdrawals.add(
            run_id=row["id"],
            schedule_id=row["schedule_id"],
            user_id=row["user_id"],
            reason=reason,
            detail=f"The schedule was {'deleted' if deleted else 'switched off'}.",
            even_if_started=deleted,
        )
    calls: list[Awaitable[object]] = [near.runner.WithdrawRuns(request, **near.to_runner())]
    # Side by side, so that a deleted schedule's grants die even while the runner is away.
    if gone := [row for row in rows if row["withdrawal"] == firings.DELETED]:
        revoke = RevokeGrantsRequest(
            run_ids=[row["id"] for row in gone], expire_time=last_grant_expiry(gone)
        )
        calls.append(near.grants.RevokeGrants(revoke, **near.to_grants()))
    await asyncio.gather(*calls)
    for reason in {row["withdrawal"] for row in rows}:
        keys = [(row["schedule_id"], row["id"]) for row in rows if row["withdrawal"] == reason]
        await firings.withdrawn(db.pool, keys, reason)
    await db.notify(db.pool, settle.TOPIC)
    return 0 if len(rows) == _BATCH else None
