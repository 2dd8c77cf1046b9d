"""Erases a user in all three services.

The erasures row is the debt, and a lease on it keeps two replicas from interleaving. Each attempt
runs every step from the first and each step is safe to repeat, so if this dies, the next attempt
carries on once the lease has run out.
"""

import hashlib
import secrets

from smallhours.grants.v1 import grants_pb2
from smallhours.runner.v1 import handoff_pb2
from smallhours.service import audit, requests
from smallhours.service.callers import FRESH_SECONDS
from smallhours.service.db import Database, Row
from smallhours.service.loops import is_outage
from smallhours.type.v1.access_pb2 import Principal
from smallhours_scheduler import changes, firings, notices, schedules
from smallhours_scheduler.neighbours import Neighbours

_BATCH = 200
# A credential that was checked before the user was disabled is believed this much longer.
_QUIET_SECONDS = FRESH_SECONDS + 1
_LEASE = "UPDATE scheduler.erasures SET lease_time = now() + interval '30 seconds'"
_OWED = "user_id IS NOT NULL AND lease_time <= now()"


async def begin(
    db: Database, near: Neighbours, caller: Principal, user_id: str
) -> tuple[bool, str]:
    """Whether it is done, and the pseudonym. A repeat erases again, in case the user is back."""
    digest = hashlib.sha256(user_id.encode()).digest()
    fresh = f"erased-{secrets.token_hex(12)}"
    async with db.transaction() as conn:
        pseudonym = await conn.fetchval(
            """INSERT INTO scheduler.erasures (digest, user_id, pseudonym) VALUES ($1, $2, $3)
               ON CONFLICT (digest) DO UPDATE SET user_id = $2 RETURNING pseudonym""",
            *(digest, user_id, fresh),
        )
        if pseudonym == fresh:
            await audit.record(db, conn, audit.Entry(caller, "user.erase", user_id=pseudonym))
        leased = await conn.fetchrow(f"{_LEASE} WHERE digest = $1 AND {_OWED} RETURNING *", digest)
    try:
        return bool(leased and await _attempt(db, near, leased)), pseudonym
    except Exception as error:
        if not is_outage(error):
            raise
        return False, pseudonym


async def carry_on(db: Database, near: Neighbours) -> float | None:
    leased = await db.pool.fetchrow(
        f"""{_LEASE} WHERE digest = (
                SELECT digest FROM scheduler.erasures WHERE {_OWED}
                ORDER BY lease_time LIMIT 1 FOR UPDATE SKIP LOCKED)
            RETURNING *"""
    )
    if not leased:
        return None
    return 0 if await _attempt(db, near, leased) else 0.1


async def expire(db: Database) -> None:
    await db.pool.execute(
        """DELETE FROM scheduler.erasures
           WHERE user_id IS NULL AND lease_time < now() - interval '24 hours'"""
    )


async def _attempt(db: Database, near: Neighbours, leased: Row) -> bool:
    done = False
    try:
        done = await _erase(db, near, leased)
    finally:
        # If the lease was lost, another attempt may have disabled the user again: it finishes.
        await db.pool.execute(
            """UPDATE scheduler.erasures
               SET lease_time = now(), user_id = CASE WHEN NOT $3 THEN user_id END
               WHERE digest = $1 AND lease_time = $2""",
            *(leased["digest"], leased["lease_time"], done),
        )
    return done


async def _erase(db: Database, near: Neighbours, leased: Row) -> bool:
    user_id, pseudonym = leased["user_id"], leased["pseudonym"]
    await near.grants.ForgetUser(grants_pb2.ForgetUserRequest(user_id=user_id), **near.to_grants())
    quiet = await db.pool.fetchval(
        """UPDATE scheduler.erasures SET disable_time = coalesce(disable_time, now())
           WHERE digest = $1 RETURNING date_part('epoch', now() - disable_time) >= $2""",
        *(leased["digest"], _QUIET_SECONDS),
    )
    async with db.transaction() as conn:
        await schedules.lock_users(conn, [user_id])
        ids = await schedules.ids_of_user(conn, user_id, _BATCH)
        await changes.remove(db, conn, await schedules.lock(conn, ids))
    if not quiet or len(ids) == _BATCH:
        return False
    # Either could write to the runner after it has forgotten the user.
    if await firings.any_open(db.pool, user_id) or await notices.any_owed(db.pool, user_id):
        return False
    await requests.forget(db, db.pool, user_id)
    if not await audit.forget(db, db.pool, user_id, pseudonym):
        return False
    at_runner = handoff_pb2.ForgetUserRequest(user_id=user_id, pseudonym=pseudonym)
    if not (await near.runner.ForgetUser(at_runner, **near.to_runner())).done:
        return False
    at_grants = grants_pb2.ForgetUserRequest(user_id=user_id, pseudonym=pseudonym)
    await near.grants.ForgetUser(at_grants, **near.to_grants())
    return True
