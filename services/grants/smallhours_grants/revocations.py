"""What ends a grant before it expires, and the verdict on one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from smallhours.grants.v1 import grants_pb2
from smallhours.grants.v1.grants_pb2 import GrantClaims, Verdict
from smallhours.service.db import Executor

# Above the longest grace window and time limit together. An erasure is remembered this long.
MAX_GRANT_LIFE = timedelta(days=10)

_BATCH = 5000


@dataclass(frozen=True)
class Standing:
    """What the database says of a batch of grants, at its time `now` in Unix seconds."""

    now: float
    revoked_ids: Collection[str] = ()
    disabled_users: Collection[str] = ()
    # When each user was erased, in Unix milliseconds.
    erased_users: Mapping[str, int] = field(default_factory=dict)


def judge(claims: GrantClaims | None, standing: Standing) -> Verdict.ValueType:
    if claims is None:
        return grants_pb2.VERDICT_FORGED
    if claims.expire_time <= standing.now:
        return grants_pb2.VERDICT_EXPIRED
    revoked, erased = standing.revoked_ids, standing.erased_users
    if revoked and (claims.run_id in revoked or claims.schedule_id in revoked):
        return grants_pb2.VERDICT_REVOKED
    if claims.user_id in standing.disabled_users:
        return grants_pb2.VERDICT_USER_DISABLED
    if erased and not _booked_after(claims.schedule_id, erased.get(claims.user_id)):
        return grants_pb2.VERDICT_REVOKED
    return grants_pb2.VERDICT_VALID


def _booked_after(schedule_id: str, erased_at: int | None) -> bool:
    """A host may use an erased id again. Schedule ids are version 7 UUIDs, which hold a time."""
    if erased_at is None:
        return True
    return schedule_id[14] == "7" and int(schedule_id[:8] + schedule_id[9:13], 16) > erased_at


async def look_up(conn: Executor, grants: Sequence[GrantClaims]) -> Standing:
    row = await conn.fetchrow(
        """SELECT extract(epoch FROM now())::float8,
                  ARRAY(SELECT id::text FROM grants.revocations WHERE id = ANY ($1::uuid[])),
                  ARRAY(SELECT user_id FROM grants.disabled_users WHERE user_id = ANY ($2::text[])),
                  ARRAY(SELECT (user_id, (extract(epoch FROM erase_time) * 1000)::int8)
                        FROM unnest($2::text[]) AS user_id
                        JOIN grants.erased_users
                          ON digest = sha256(convert_to(user_id, 'UTF8')))""",
        [g.run_id for g in grants] + [g.schedule_id for g in grants],
        list({g.user_id for g in grants}),
    )
    assert row
    return Standing(row[0], set(row[1]), set(row[2]), dict(row[3]))


async def revoke(conn: Executor, ids: Iterable[str], expire_time: int) -> None:
    # Sorted, so that replicas which revoke the same ids cannot deadlock.
    await conn.execute(
        """INSERT INTO grants.revocations SELECT unnest($1::uuid[]), $2
           ON CONFLICT (id) DO UPDATE SET expire_time = $2 WHERE revocations.expire_time < $2""",
        sorted(set(ids)),
        expire_time,
    )


async def revoke_erased(conn: Executor, user_id: str) -> None:
    await conn.execute(
        """INSERT INTO grants.erased_users VALUES (sha256(convert_to($1, 'UTF8')))
           ON CONFLICT (digest) DO UPDATE SET erase_time = excluded.erase_time""",
        user_id,
    )


async def expire(conn: Executor) -> float | None:
    """The retention loop. If it dies, rows that guard nothing stay until its next turn."""
    deleted = await conn.execute(
        f"""WITH erasures AS (
                DELETE FROM grants.erased_users WHERE erase_time < now() - $1::interval)
            DELETE FROM grants.revocations WHERE id = ANY (ARRAY(
                SELECT id FROM grants.revocations
                WHERE expire_time < extract(epoch FROM now())::int8 - 60
                LIMIT {_BATCH} FOR UPDATE SKIP LOCKED))""",
        # The minting replica's clock may be ahead.
        MAX_GRANT_LIFE + timedelta(minutes=5),
    )
    return 0.05 if deleted == f"DELETE {_BATCH}" else None
