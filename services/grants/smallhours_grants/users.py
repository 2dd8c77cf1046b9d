"""Which users are disabled."""

from smallhours.grants.v1.grants_pb2 import DisabledMark, FollowDisabledUsersResponse
from smallhours.service.db import Executor


async def disable(conn: Executor, user_id: str) -> bool:
    """True if that changed anything."""
    query = "INSERT INTO grants.disabled_users VALUES ($1) ON CONFLICT DO NOTHING RETURNING true"
    return bool(await conn.fetchval(query, user_id))


async def enable(conn: Executor, user_id: str) -> bool:
    """True if that changed anything."""
    query = "DELETE FROM grants.disabled_users WHERE user_id = $1 RETURNING true"
    return bool(await conn.fetchval(query, user_id))


async def is_disabled(conn: Executor, user_id: str) -> bool:
    query = "SELECT true FROM grants.disabled_users WHERE user_id = $1"
    return bool(await conn.fetchval(query, user_id))


async def disabled_after(conn: Executor, after: DisabledMark) -> FollowDisabledUsersResponse:
    rows = await conn.fetch(
        """SELECT user_id, (extract(epoch FROM disable_time) * 1e6)::int8 AS micros,
                  disable_time < now() - interval '15 seconds' AS settled
           FROM grants.disabled_users
           WHERE (disable_time, user_id) > (
               'epoch'::timestamptz + $1::int8 * interval '1 microsecond', $2)
           ORDER BY disable_time, user_id LIMIT 1000""",
        after.disable_micros,
        after.user_id,
    )
    marks = [DisabledMark(disable_micros=micros, user_id=who) for who, micros, old in rows if old]
    return FollowDisabledUsersResponse(
        user_ids=[row["user_id"] for row in rows], resume_after=marks[-1] if marks else after
    )
