"""The audit log: who did what, and when. Each service writes its own.

An entry holds ids and names, never a user's text or a secret. `user_id` is the user concerned, and
a user's id goes nowhere else in an entry, so that erasure can replace it.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from smallhours.service.db import Database, Executor, Row, Where
from smallhours.service.paging import Page
from smallhours.type.v1 import access_pb2
from smallhours.type.v1.access_pb2 import Principal
from smallhours.type.v1.audit_pb2 import AuditEntry

_BATCH = 5000


@dataclass(frozen=True, slots=True)
class Entry:
    """`user_id`, `schedule_id` and `run_id` default to the caller's."""

    caller: Principal
    action: str
    target: str = ""
    user_id: str = ""
    schedule_id: str = ""
    run_id: str = ""
    details: Mapping[str, str] = field(default_factory=dict)


async def record(db: Database, conn: Executor, *entries: Entry) -> None:
    """Call it in the transaction of the change itself."""
    if not entries:
        return
    await conn.execute(
        f"""INSERT INTO {db.schema}.audit
                (action, target, role, user_id, key_id, schedule_id, run_id, details)
            SELECT * FROM unnest($1::text[], $2::text[], $3::int2[], $4::text[], $5::text[],
                                 $6::text[], $7::text[], $8::jsonb[])""",
        [e.action for e in entries],
        [e.target for e in entries],
        [e.caller.role for e in entries],
        [e.user_id or e.caller.user_id for e in entries],
        [e.caller.key_id for e in entries],
        [e.schedule_id or e.caller.schedule_id for e in entries],
        [e.run_id or e.caller.run_id for e in entries],
        [json.dumps(dict(e.details)) if e.details else "{}" for e in entries],
    )


async def forget(db: Database, conn: Executor, user_id: str, pseudonym: str) -> bool:
    """Moves a batch of the user's entries to the pseudonym. True when none is left."""
    moved = await conn.execute(
        f"""UPDATE {db.schema}.audit SET user_id = $2, target = '', details = '{{}}'
            WHERE id = ANY (ARRAY(
                SELECT id FROM {db.schema}.audit WHERE user_id = $1 LIMIT {_BATCH}))""",
        user_id,
        pseudonym,
    )
    return moved != f"UPDATE {_BATCH}"


class AuditHandlers:
    def __init__(self, db: Database, response_type: type[Any]) -> None:
        self._db = db
        self._response_type = response_type

    async def ListAuditEntries(self, request: Any, caller: Principal) -> Any:
        page = Page(request, int)
        found = await _list(self._db.pool, self._db.schema, caller, request.filter, page)
        rows, token = page.cut(found, _sort_key)
        entries = [_entry(self._db.schema, row) for row in rows]
        return self._response_type(entries=entries, next_page_token=token)


async def _list(conn: Executor, schema: str, caller: Principal, only: Any, page: Page) -> list[Row]:
    where = Where()
    where.add_given("user_id = {}", caller.user_id)
    where.add_given("action = {}", only.action)
    where.add_given("schedule_id = {} AND schedule_id <> ''", only.schedule_id)
    where.add_given("run_id = {} AND run_id <> ''", only.run_id)
    if only.unattended_only:
        where.add(f"role = {access_pb2.ROLE_GRANT}")  # spelled out, for the partial index
    if page.after:
        where.add("id < {}", *page.after)
    limit = where.arg(page.limit)
    return await conn.fetch(
        f"SELECT * FROM {schema}.audit WHERE {where} ORDER BY id DESC LIMIT {limit}", *where.args
    )


def _sort_key(row: Row) -> tuple[int]:
    return (row["id"],)


def _entry(service: str, row: Row) -> AuditEntry:
    plain = ("time", "action", "target", "role", "user_id", "key_id", "schedule_id", "run_id")
    return AuditEntry(
        service=service,
        unattended=row["role"] == access_pb2.ROLE_GRANT,
        details=json.loads(row["details"]),
        **{name: row[name] for name in plain},
    )
