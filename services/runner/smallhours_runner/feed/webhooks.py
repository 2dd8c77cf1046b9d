"""The webhooks table. A URL can be as secret as the signing key, so the two are sealed together."""

import base64
import contextlib
import json
import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta
from uuid import UUID

import asyncpg

from smallhours import errors
from smallhours.runner.v1 import feed_pb2 as pb
from smallhours.service import checks, ids
from smallhours.service.cipher import Cipher, Undecryptable
from smallhours.service.db import Connection, Database, Executor, Row, Where
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, ROLE_USER, Principal
from smallhours_runner.tools import net

# Notified when a webhook is made.
TOPIC = "webhook"
MAX_EACH = 20


def _purpose(webhook_id: UUID | str) -> str:
    return f"webhook {webhook_id}"


def checked_origin(url: str, allowed: Sequence[net.Network]) -> str:
    """The part of a usable URL that can be shown. A name is judged later, at each connection."""
    try:
        parsed = net.check_url(checks.text("webhook.url", url, 2000, required=True))
        origin = str(parsed.origin())
    except (net.FetchError, ValueError):
        raise checks.invalid("webhook.url", "must be an http:// or https:// URL") from None
    with contextlib.suppress(ValueError):
        if not net.may_connect(parsed.raw_host or "", allowed):
            raise checks.invalid(
                "webhook.url", "is a private address that SMALLHOURS_FETCH_ALLOW does not list"
            )
    return origin


async def create(
    conn: Connection, cipher: Cipher, wanted: pb.Webhook, origin: str, after_cursor: int
) -> pb.CreateWebhookResponse:
    """`wanted` has its channel and user filled in, or neither for the whole feed."""
    await _require_room(conn, wanted.user_id)
    webhook_id = ids.new_id()
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    try:
        [row] = await conn.fetch(
            """INSERT INTO runner.webhooks
                   (id, after_cursor, format, channel_id, user_id, origin, sealed)
               VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING *""",
            webhook_id,
            after_cursor,
            wanted.format or pb.WEBHOOK_FORMAT_JSON,
            wanted.channel_id or None,
            wanted.user_id or None,
            origin,
            cipher.seal(json.dumps([wanted.url, secret]).encode(), _purpose(webhook_id)),
        )
    except asyncpg.ForeignKeyViolationError:
        raise checks.not_found("channel", wanted.channel_id) from None
    return pb.CreateWebhookResponse(webhook=as_webhook(row), secret=secret)


async def _require_room(conn: Connection, user_id: str) -> None:
    await conn.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"webhooks of {user_id}")
    where = _owned_by(user_id)
    count = await conn.fetchval(f"SELECT count(*) FROM runner.webhooks WHERE {where}", *where.args)
    if count >= MAX_EACH:
        raise errors.ResourceExhausted(
            "TOO_MANY_WEBHOOKS",
            f"{'A user' if user_id else 'The feed'} has at most {MAX_EACH} webhooks. Delete one.",
        )


def as_webhook(row: Row) -> pb.Webhook:
    return pb.Webhook(
        id=str(row["id"]),
        url=row["origin"],
        whole_feed=row["channel_id"] is None,
        **{name: row[name] for name in ("channel_id", "user_id", "format", "create_time")},
    )


def url_and_secret(cipher: Cipher, row: Row) -> tuple[str, str]:
    url, secret = json.loads(cipher.open(row["sealed"], _purpose(row["id"])))
    return url, secret


def _owned_by(user_id: str) -> Where:
    where = Where()
    if user_id:
        where.add("user_id = {}", user_id)
    else:
        where.add("user_id IS NULL")
    return where


def _sees_all(caller: Principal) -> bool:
    return caller.role == ROLE_ADMIN and not caller.user_id


async def listed(conn: Executor, caller: Principal, page: Page) -> list[Row]:
    where = Where() if _sees_all(caller) else _owned_by(caller.user_id)
    if page.after:
        where.add("id < {}", *page.after)
    limit = where.arg(page.limit)
    return await conn.fetch(
        f"SELECT * FROM runner.webhooks WHERE {where} ORDER BY id DESC LIMIT {limit}", *where.args
    )


async def listed_ids(conn: Executor, caller: Principal) -> list[UUID] | None:
    """None for a caller who sees them all."""
    if _sees_all(caller):
        return None
    where = _owned_by(caller.user_id)
    rows = await conn.fetch(f"SELECT id FROM runner.webhooks WHERE {where}", *where.args)
    return [row["id"] for row in rows]


async def visible(conn: Executor, caller: Principal, webhook_id: str) -> Row:
    """By id, an admin or service key reaches the feed's webhooks even while it acts for a user."""
    row = await conn.fetchrow(
        "SELECT * FROM runner.webhooks WHERE id = $1", checks.uuid("webhook", webhook_id)
    )
    owners = [caller.user_id] if caller.role == ROLE_USER else [caller.user_id, None]
    if not row or not (_sees_all(caller) or row["user_id"] in owners):
        raise checks.not_found("webhook", webhook_id)
    return row


async def delete(conn: Executor, webhook_id: UUID) -> None:
    await conn.execute("DELETE FROM runner.webhooks WHERE id = $1", webhook_id)


async def delete_owned(conn: Executor, user_ids: Sequence[str]) -> list[Row]:
    """Gives the id and the owner of each."""
    return await conn.fetch(
        "DELETE FROM runner.webhooks WHERE user_id = ANY ($1) RETURNING id::text, user_id", user_ids
    )


async def head(conn: Executor) -> tuple[int, int] | None:
    """The stored head, and the cursor after which deliveries are owed. None with no webhook."""
    [(stored, earliest)] = await conn.fetch(
        "SELECT last_cursor, (SELECT min(after_cursor) FROM runner.webhooks)"
        " FROM runner.webhook_head"
    )
    return None if earliest is None else (stored, max(stored, earliest))


async def move_head(conn: Connection, stored: int, cursor: int) -> bool:
    """False if another replica has moved it since it was read."""
    moved = "UPDATE runner.webhook_head SET last_cursor = $2 WHERE last_cursor = $1"
    return await conn.execute(moved, stored, cursor) == "UPDATE 1"


async def listening(conn: Executor, channel_ids: Iterable[str]) -> list[Row]:
    """Those of these channels, and those of the whole feed."""
    return await conn.fetch(
        "SELECT id, channel_id, format, after_cursor FROM runner.webhooks"
        " WHERE channel_id = ANY ($1) OR channel_id IS NULL",
        list(channel_ids),
    )


async def mark_due(conn: Connection, webhook_ids: Iterable[UUID]) -> None:
    await conn.execute(
        "UPDATE runner.webhooks SET due_time = least(due_time, now()) WHERE id = ANY ($1)",
        list(webhook_ids),
    )


async def claim(conn: Executor, limit: int, lease: timedelta) -> list[Row]:
    return await conn.fetch(
        """UPDATE runner.webhooks SET busy_until = now() + $2 WHERE id = ANY (ARRAY(
               SELECT id FROM runner.webhooks WHERE due_time <= now() AND busy_until <= now()
               ORDER BY due_time LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED)) RETURNING *""",
        limit,
        lease,
    )


async def release(db: Database, claimed: Row, rest: timedelta) -> None:
    async with db.transaction() as conn:
        # Locked first, so that the next statement sees what was queued in the meantime.
        if await conn.fetchval(
            "SELECT true FROM runner.webhooks WHERE id = $1 AND busy_until = $2 FOR NO KEY UPDATE",
            claimed["id"],
            claimed["busy_until"],
        ):
            await conn.execute(
                """UPDATE runner.webhooks SET busy_until = now() + $2, due_time = (
                       SELECT min(next_attempt_time) FROM runner.deliveries
                       WHERE webhook_id = $1 AND state = 1) WHERE id = $1""",
                claimed["id"],
                rest,
            )


async def reseal(db: Database, cipher: Cipher) -> int:
    """Brings every webhook under the first key, and gives how many no key opens."""
    after, unreadable = UUID(int=0), 0
    batch = "SELECT id, sealed FROM runner.webhooks WHERE id > $1 ORDER BY id LIMIT 500"
    while rows := await db.pool.fetch(batch, after):
        for after, sealed in rows:
            try:
                fresh = cipher.reseal(sealed, _purpose(after))
            except Undecryptable:
                unreadable += 1
                continue
            if fresh:
                update = "UPDATE runner.webhooks SET sealed = $2 WHERE id = $1"
                await db.pool.execute(update, after, fresh)
    return unreadable
