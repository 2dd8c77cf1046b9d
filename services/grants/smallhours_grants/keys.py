"""API keys: who may make which, and their table. Only a digest of the secret is stored."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from smallhours.errors import PermissionDenied, Unauthenticated
from smallhours.grants.v1.keys_pb2 import Key
from smallhours.service import checks, ids
from smallhours.service.db import Executor, Row, Where
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, ROLE_SERVICE, ROLE_USER, Principal

PREFIX = "shk_"

_COLUMNS = (
    "id::text, name, role, user_id, purchased_credits_only, expire_time, create_time, revoke_time"
)


def within_reach(
    wanted: Key, maker: Principal, maker_expiry: datetime | None, now: datetime
) -> Key:
    """The key to store. It takes on its maker's limits, so no key can outgrow itself."""
    role = wanted.role or ROLE_USER
    if role not in (ROLE_ADMIN, ROLE_SERVICE, ROLE_USER):
        raise checks.invalid("key.role", "must be admin, service or user")
    if role != ROLE_USER and maker.role != ROLE_ADMIN:
        raise PermissionDenied("KEY_REACHES_FURTHER", "A service key can make only user keys.")
    if role != ROLE_USER and wanted.user_id:
        raise checks.invalid("key.user_id", "must be empty unless the role is user")
    expiry = wanted.expire_time.ToDatetime(UTC) if wanted.HasField("expire_time") else maker_expiry
    if expiry and expiry <= now:
        raise checks.invalid("key.expire_time", f"is not in the future; it is {now:%FT%TZ} now")
    if expiry and maker_expiry and expiry > maker_expiry:
        raise PermissionDenied(
            "KEY_REACHES_FURTHER",
            f"A key cannot outlast the one that makes it, which expires at {maker_expiry:%FT%TZ}.",
        )
    key = Key(
        name=checks.text("key.name", wanted.name, 200),
        role=role,
        user_id=wanted.user_id,
        purchased_credits_only=wanted.purchased_credits_only or maker.purchased_credits_only,
    )
    if expiry:
        key.expire_time.FromDatetime(expiry)
    return key


async def create(conn: Executor, key: Key) -> tuple[Key, str]:
    """The stored key, and its secret."""
    secret = PREFIX + secrets.token_urlsafe(32)
    row = await conn.fetchrow(
        f"""INSERT INTO grants.keys
                (id, digest, name, role, user_id, purchased_credits_only, expire_time)
            VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING {_COLUMNS}""",
        ids.new_id(),
        _digest(secret),
        key.name,
        key.role,
        key.user_id,
        key.purchased_credits_only,
        key.expire_time.ToDatetime(UTC) if key.HasField("expire_time") else None,
    )
    assert row
    return Key(**row), secret


async def resolve(conn: Executor, secret: str, named_user: str) -> Principal:
    row = await conn.fetchrow(
        """SELECT id::text, role, acts_for, purchased_credits_only,
                  revoke_time IS NOT NULL AS revoked, expire_time <= now() AS expired,
                  EXISTS (SELECT FROM grants.disabled_users WHERE user_id = acts_for) AS disabled
           FROM grants.keys, coalesce(nullif(user_id, ''), $2) AS acts_for WHERE digest = $1""",
        _digest(secret),
        named_user,
    )
    if not row:
        raise Unauthenticated("CREDENTIAL_INVALID", "That is not a key of this deployment.")
    if row["revoked"]:
        raise Unauthenticated("CREDENTIAL_REVOKED", "This key was revoked.")
    if row["expired"]:
        raise Unauthenticated("CREDENTIAL_EXPIRED", "This key has expired.")
    if row["disabled"] and row["role"] == ROLE_USER:
        raise Unauthenticated("USER_DISABLED", "This key's user is disabled.")
    return Principal(
        role=row["role"],
        user_id=row["acts_for"],
        key_id=row["id"],
        purchased_credits_only=row["purchased_credits_only"],
        user_disabled=row["disabled"],
    )


async def expiry(conn: Executor, key_id: str) -> tuple[datetime | None, datetime]:
    """When the key expires, and the time now."""
    row = await conn.fetchrow(
        "SELECT (SELECT expire_time FROM grants.keys WHERE id = $1), now()", key_id
    )
    assert row
    return row[0], row[1]


async def newest(conn: Executor, user_id: str, page: Page) -> Sequence[Key]:
    where = Where()
    where.add_given("user_id = {}", user_id)
    if page.after:
        where.add("id < {}", *page.after)
    limit = where.arg(page.limit)
    rows = await conn.fetch(
        f"SELECT {_COLUMNS} FROM grants.keys WHERE {where} ORDER BY keys.id DESC LIMIT {limit}",
        *where.args,
    )
    return [Key(**row) for row in rows]


async def lock(conn: Executor, key_id: str, caller: Principal) -> Key:
    """A key that the caller may revoke."""
    row: Row | None = await conn.fetchrow(
        f"SELECT {_COLUMNS} FROM grants.keys WHERE id = $1 FOR UPDATE", key_id
    )
    if row and (
        caller.role == ROLE_ADMIN
        or (row["role"] == ROLE_USER and caller.user_id in ("", row["user_id"]))
    ):
        return Key(**row)
    raise checks.not_found("key", key_id)


async def revoke(conn: Executor, key_id: str) -> Key:
    row = await conn.fetchrow(
        f"UPDATE grants.keys SET revoke_time = now() WHERE id = $1 RETURNING {_COLUMNS}", key_id
    )
    assert row
    return Key(**row)


async def forget(conn: Executor, user_id: str) -> None:
    await conn.execute("DELETE FROM grants.keys WHERE user_id = $1", user_id)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
