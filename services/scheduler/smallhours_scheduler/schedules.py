"""The schedules table.

Limits are written `LIMIT (SELECT n)` here and in `firings`. The planner cannot see n, so it walks
the index in order, where stale statistics would have it fetch a whole herd and sort that.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from smallhours.service.db import Connection, Executor, Row, Where
from smallhours_scheduler.stored import ACTIVE, DISABLED, FINISHED, PAUSED, Stored

_COLUMNS = ", ".join(f'"{name}"' for name in Stored._fields)
_VALUES = ", ".join(f"${n + 1}" for n in range(len(Stored._fields)))
_SELECT = f"SELECT {_COLUMNS} FROM scheduler.schedules"
_USER_LOCKS = 1
# An agent or label with this many schedules is counted no further.
_COMMON = 2000

# What a handoff takes from its schedule, in the order that `handoff` unpacks it.
HANDOFF_COLUMNS = """s.id, s.user_id, s.agent_id, s.channel_id, s.prompt, s.time_zone,
    s.approved_tools, s.labels, s.budget_micros, s.budget_period, s.omit_history"""
NOT_HELD = """s.agent_id <> ALL (ARRAY(SELECT agent_id FROM scheduler.holds))
    AND NOT EXISTS (SELECT FROM scheduler.holds WHERE agent_id = '')"""
_TICKING = f"""s.next_run_time IS NOT NULL AND (s.max_runs = 0 OR s.run_count < s.max_runs)
    AND {NOT_HELD}"""


async def now(conn: Executor) -> datetime:
    """Read it after taking a lock: a claim may have passed the transaction's start meanwhile."""
    moment: datetime = await conn.fetchval("SELECT clock_timestamp()")
    return moment


async def lock_users(conn: Connection, user_ids: Iterable[str]) -> datetime:
    """Take this before any row lock, to switch a schedule on or name one. Gives the time."""
    moment: datetime = await conn.fetchval(
        f"""SELECT clock_timestamp() FROM (
                SELECT count(pg_advisory_xact_lock({_USER_LOCKS}, key)) AS locks
                FROM unnest($1::int[]) key) taken
            WHERE locks >= 0""",
        sorted({zlib.crc32(user_id.encode()) >> 1 for user_id in user_ids}),
    )
    return moment


async def count_active(conn: Connection, user_ids: Collection[str]) -> dict[str, int]:
    rows = await conn.fetch(
        f"""SELECT owner, (SELECT count(*) FROM scheduler.schedules
                           WHERE user_id = owner AND state = {ACTIVE})
            FROM unnest($1::text[]) owner""",
        list(user_ids),
    )
    return {row[0]: row[1] for row in rows}


async def get(conn: Executor, schedule_id: str) -> Stored | None:
    row = await conn.fetchrow(f"{_SELECT} WHERE id = $1", schedule_id)
    return Stored._make(row) if row else None


async def lock(conn: Connection, ids: Collection[str]) -> list[Stored]:
    """Always in id order, and before the schedules' firings, so that nothing deadlocks."""
    return await _fetch(conn, f"{_SELECT} WHERE id = ANY ($1) ORDER BY id FOR UPDATE", list(ids))


async def lock_one(conn: Connection, schedule_id: str) -> Stored | None:
    return next(iter(await lock(conn, [schedule_id])), None)


async def lock_set(conn: Connection, user_id: str, set_name: str) -> list[Stored]:
    return await _fetch(
        conn,
        f"{_SELECT} WHERE user_id = $1 AND set_name = $2 ORDER BY id || '' FOR UPDATE",
        user_id,
        set_name,
    )


async def ids_of_user(conn: Executor, user_id: str, limit: int) -> list[str]:
    query = "SELECT id FROM scheduler.schedules WHERE user_id = $1 LIMIT $2"
    return [row[0] for row in await conn.fetch(query, user_id, limit)]


async def insert(conn: Connection, rows: Sequence[Stored]) -> None:
    if rows:
        query = f"INSERT INTO scheduler.schedules ({_COLUMNS}) VALUES ({_VALUES})"
        await conn.executemany(query, rows)


async def update(conn: Connection, rows: Sequence[Stored]) -> None:
    """The rows must be locked."""
    query = f"UPDATE scheduler.schedules SET ({_COLUMNS}) = ({_VALUES}) WHERE id = $1"
    await conn.executemany(query, rows)


async def delete(conn: Connection, ids: list[str]) -> None:
    await conn.execute("DELETE FROM scheduler.schedules WHERE id = ANY ($1)", ids)


async def page(
    conn: Executor,
    *,
    user_id: str,
    agent_id: str,
    channel_id: str,
    labels: str,
    state: int,
    before: str,
    limit: int,
) -> list[Stored]:
    """Newest first. An empty filter matches everything."""
    where = Where()
    where.add_given("agent_id = {}", agent_id)
    where.add_given("channel_id = {}", channel_id)
    where.add_given("labels @> {}", labels)
    where.add_given("id < {}", before)
    first = f"LIMIT (SELECT {where.arg(limit)}::int)"
    if not user_id:
        in_state = f"AND state = {state:d}" if state else ""
        if term := await _narrowest_term(conn, agent_id, labels, state):
            query = f"""SELECT s.* FROM scheduler.terms, LATERAL (
                    {_SELECT} WHERE id = schedule_id AND {where} {in_state} LIMIT 1) s
                WHERE term = {where.arg(term)} AND schedule_id < {where.arg(before or "g")}
                ORDER BY schedule_id DESC {first}"""
        else:
            query = f"{_SELECT} WHERE {where} {in_state} ORDER BY id DESC {first}"
        return await _fetch(conn, query, *where.args)
    # The user's index is in id order within each state, so the states are merged. ANY keeps
    # user_id in the ordering, which rules out a walk through everyone's ids.
    where.add("user_id = ANY ({})", [user_id])
    parts = (
        f"({_SELECT} WHERE {where} AND state = {each:d} ORDER BY user_id DESC, id DESC {first})"
        for each in ([state] if state else [ACTIVE, PAUSED, DISABLED, FINISHED])
    )
    query = f"SELECT * FROM ({' UNION ALL '.join(parts)}) merged ORDER BY id DESC {first}"
    return await _fetch(conn, query, *where.args)


async def any_of_agent(conn: Executor, agent_id: str) -> bool:
    query = """SELECT EXISTS (SELECT FROM scheduler.terms
                              WHERE term = (SELECT * FROM scheduler.terms_of($1, '{}')))"""
    return bool(await conn.fetchval(query, agent_id))


async def _narrowest_term(conn: Executor, agent_id: str, labels: str, state: int) -> str | None:
    """The filter's agent or label with the fewest schedules, if any beats the index of states."""
    if not agent_id and not labels:
        return None
    [(term, count)] = await conn.fetch(
        f"""SELECT wanted, (SELECT count(*) FROM (
                SELECT FROM scheduler.terms WHERE term = wanted LIMIT (SELECT {_COMMON})) some_rows)
            FROM scheduler.terms_of($1, $2) wanted ORDER BY count LIMIT 1""",
        *(agent_id, labels or "{}"),
    )
    return None if count == _COMMON and state > ACTIVE else str(term)


async def disabled(
    conn: Executor, cause: int, agent_id: str, since: datetime, after: str, limit: int
) -> list[Stored]:
    return await _fetch(
        conn,
        f"""{_SELECT} WHERE state = {DISABLED} AND id > $1 AND state_cause = $2
            AND $3 IN ('', agent_id) AND state_time >= $4 ORDER BY id LIMIT $5""",
        *(after, cause, agent_id, since, limit),
    )


async def lock_due(conn: Connection, limit: int) -> list[Row]:
    """The longest overdue first: HANDOFF_COLUMNS, then what the claim needs."""
    return await conn.fetch(
        f"""SELECT {HANDOFF_COLUMNS}, s.time_limit_seconds, s.ctid, now(),
                s."when", s.next_run_time, s.grace_seconds, s.end_time, s.anchor_time
            FROM scheduler.schedules s WHERE {_TICKING} AND s.next_run_time <= now()
            ORDER BY s.next_run_time LIMIT (SELECT {limit:d}) FOR UPDATE OF s SKIP LOCKED"""
    )


async def seconds_until_due(conn: Executor) -> float | None:
    seconds: float | None = await conn.fetchval(
        f"""SELECT date_part('epoch', s.next_run_time - clock_timestamp())
            FROM scheduler.schedules s WHERE {_TICKING} ORDER BY s.next_run_time LIMIT 1"""
    )
    return seconds


async def _fetch(conn: Executor, query: str, *args: object) -> list[Stored]:
    return [Stored._make(row) for row in await conn.fetch(query, *args)]
