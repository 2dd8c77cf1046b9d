"""`request_id`: a repeated request gets the first answer, for 24 hours."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from smallhours.errors import AlreadyExists
from smallhours.service import checks
from smallhours.service.cipher import Cipher, Undecryptable
from smallhours.service.db import Connection, Database, Executor
from smallhours.type.v1.access_pb2 import Principal

Response = TypeVar("Response", bound=Message)

_KEY = "caller = $1 AND method = $2 AND request_id = $3"
_BATCH = 1000


async def once(
    db: Database,
    caller: Principal,
    request: Any,
    response_type: type[Response],
    work: Callable[[Connection], Awaitable[Response]],
    *,
    cipher: Cipher | None = None,
    about_user: str = "",
) -> Response:
    """Does the work in a transaction, and stores its answer in the same one.

    Give a `cipher` if the answer holds a secret: it is then stored encrypted, and only the same
    key gets it again. `about_user` is whose data it holds, if not the caller's own.
    """
    async with db.transaction() as conn:
        if not request.request_id:
            return await work(conn)
        key = _key(caller, request, cipher)
        # A concurrent repeat waits here until the first one commits or rolls back.
        first = await conn.fetchval(
            f"INSERT INTO {db.schema}.requests (caller, method, request_id, fingerprint, user_id)"
            " VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING true",
            *key,
            _fingerprint(request),
            about_user or caller.user_id,
        )
        if not first and (answer := await _read(db, conn, key, request, cipher)) is not None:
            return response_type.FromString(answer)
        response = await work(conn)
        stored = response.SerializeToString()
        await conn.execute(
            f"UPDATE {db.schema}.requests SET response = $4 WHERE {_KEY}",
            *key,
            cipher.seal(stored, repr(key)) if cipher else stored,
        )
        return response


async def remember(
    db: Database, conn: Connection, answers: Sequence[tuple[Principal, Any, Message]]
) -> None:
    """Stores a batch's answers after its work. A repeat fails the transaction: ask `earlier`."""
    if rows := [
        (*_key(caller, request, None), _fingerprint(request), caller.user_id, r.SerializeToString())
        for caller, request, r in answers
        if request.request_id
    ]:
        await conn.executemany(
            f"INSERT INTO {db.schema}.requests (caller, method, request_id, fingerprint, user_id,"
            " response) VALUES ($1, $2, $3, $4, $5, $6)",
            rows,
        )


async def earlier(
    db: Database, caller: Principal, request: Any, response_type: type[Response]
) -> Response | None:
    """The first answer, if any. For handlers whose checks before `once` could now fail."""
    if not request.request_id:
        return None
    answer = await _read(db, db.pool, _key(caller, request, None), request, None)
    return None if answer is None else response_type.FromString(answer)


async def expire(db: Database) -> float | None:
    deleted = await db.pool.execute(
        f"""DELETE FROM {db.schema}.requests WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {db.schema}.requests WHERE create_time < now() - interval '24 hours'
            LIMIT {_BATCH} FOR UPDATE SKIP LOCKED))"""
    )
    return 0.05 if deleted == f"DELETE {_BATCH}" else None


async def forget(db: Database, conn: Executor, user_id: str) -> None:
    await conn.execute(f"DELETE FROM {db.schema}.requests WHERE user_id = $1", user_id)


def _key(caller: Principal, request: Any, cipher: Cipher | None) -> tuple[str, str, str]:
    # By user where that is safe, so that a retry still matches after the key was rotated.
    who = f"user {caller.user_id}" if caller.user_id and not cipher else f"key {caller.key_id}"
    return who, request.DESCRIPTOR.name, checks.text("request_id", request.request_id, 128)


def _fingerprint(request: Message) -> bytes:
    return hashlib.sha256(request.SerializeToString(deterministic=True)).digest()


async def _read(
    db: Database, conn: Executor, key: tuple[str, str, str], request: Message, cipher: Cipher | None
) -> bytes | None:
    row = await conn.fetchrow(
        f"SELECT fingerprint, response FROM {db.schema}.requests WHERE {_KEY}", *key
    )
    if not row:
        return None
    if row["fingerprint"] != _fingerprint(request):
        raise AlreadyExists(
            "REQUEST_ID_REUSED", "This request_id was already used for a different request."
        )
    try:
        return cipher.open(row["response"], repr(key)) if cipher else bytes(row["response"])
    except Undecryptable:
        raise AlreadyExists(
            "ANSWER_LOST", "This request was carried out, but its secret can no longer be shown."
        ) from None
