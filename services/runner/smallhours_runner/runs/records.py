"""Reads run rows, for the API, the scheduler and the feed."""

import json
from collections.abc import Sequence

from smallhours.runner.v1 import handoff_pb2, runs_pb2
from smallhours.service import checks
from smallhours.service.db import Executor, Row, Where
from smallhours.service.paging import MAX_BYTES, Page
from smallhours.type.v1 import access_pb2
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner.turn import LastResult

_COLUMNS = """
    r.id::text, r.schedule_id::text, r.state, r.user_id, r.agent_id, r.channel_id, r.prompt,
    r.quiet, r.reason, r.detail, r.cause, r.cost_micros, r.time_zone, r.create_time, r.start_time,
    r.end_time, r.due_time, r.wait_until, r.labels, r.record, r.session, r.pending, r.last_sequence,
    (SELECT text FROM runner.messages m
     WHERE m.channel_id = r.channel_id AND m.sequence = r.reply_sequence) AS reply
"""
_AS_STORED = (
    *("id", "schedule_id", "state", "user_id", "agent_id", "channel_id", "prompt", "reply"),
    *("quiet", "cause", "cost_micros", "time_zone"),
    *("create_time", "start_time", "end_time", "due_time"),
)


def has_ended(state: int) -> bool:
    return state > runs_pb2.RUN_STATE_PARKED


def to_run(row: Row) -> runs_pb2.Run:
    run = runs_pb2.Run(
        unattended=row["schedule_id"] is not None,
        labels=json.loads(row["labels"] or "{}"),
        **{name: row[name] for name in _AS_STORED},
        **json.loads(row["record"] or "{}"),
    )
    if has_ended(run.state):
        run.reason, run.detail = row["reason"] or "", row["detail"] or ""
    elif run.state != runs_pb2.RUN_STATE_RUNNING and row["wait_until"]:
        run.wait_until_time.FromDatetime(row["wait_until"])
    if run.state == runs_pb2.RUN_STATE_PARKED:
        answered = json.loads(row["session"])["answers"]
        calls = runs_pb2.RunParked.FromString(row["pending"]).calls
        run.pending_calls.extend(call for call in calls if call.call_id not in answered)
    return run


async def visible(conn: Executor, caller: Principal, run_id: str, *, lock: bool = False) -> Row:
    """The run, if it is the caller's to see."""
    row = await conn.fetchrow(
        f"SELECT {_COLUMNS} FROM runner.runs r WHERE id = $1 {'FOR NO KEY UPDATE' if lock else ''}",
        checks.uuid("run", run_id),
    )
    if (
        not row
        or caller.user_id not in ("", row["user_id"])
        or (caller.role == access_pb2.ROLE_GRANT and caller.run_id != row["id"])
    ):
        raise checks.not_found("run", run_id)
    return row


async def by_ids(conn: Executor, ids: Sequence[str]) -> dict[str, runs_pb2.Run]:
    rows = await conn.fetch(f"SELECT {_COLUMNS} FROM runner.runs r WHERE id = ANY ($1)", ids)
    return {row["id"]: to_run(row) for row in rows}


async def listed(
    conn: Executor, user_id: str, request: runs_pb2.ListRunsRequest, page: Page
) -> list[Row]:
    where = Where()
    where.add_given("user_id = {}", user_id)
    where.add_given("channel_id = {}", request.channel_id)
    if request.state:
        # Spelled out, so that the planner can choose that state's partial index.
        where.add(f"state = {request.state:d}")
    if page.after:
        where.add("id < {}", *page.after)
    branches = ["true"]
    if request.schedule_id:
        if not checks.is_uuid(request.schedule_id.lower()):
            return []
        where.add("schedule_id = {}", request.schedule_id)
        branches = ["state <= 3", "state > 3"]  # an index each
    newest = f"ORDER BY id DESC LIMIT {where.arg(page.limit)}"
    matches = " UNION ALL ".join(
        f"(SELECT * FROM runner.runs WHERE {where} AND {branch} {newest})" for branch in branches
    )
    # Stops one run past a full page, so that a thousand long ones are never in memory.
    return await conn.fetch(
        f"""SELECT * FROM (
                SELECT *, sum(octet_length(prompt) + coalesce(octet_length(reply), 0)) OVER (
                    ORDER BY key DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS earlier
                FROM (SELECT r.id AS key, {_COLUMNS} FROM ({matches}) r
                      ORDER BY r.id DESC LIMIT {page.limit:d}) found) page
            WHERE coalesce(earlier, 0) <= {MAX_BYTES} ORDER BY key DESC""",
        *where.args,
    )


async def outcomes(conn: Executor, run_ids: Sequence[str]) -> handoff_pb2.CollectOutcomesResponse:
    rows = await conn.fetch(
        """SELECT id::text, state, quiet, reason, detail, cause, cost_micros,
                  (date_part('epoch', start_time) * 1e6)::int8,
                  (date_part('epoch', end_time) * 1e6)::int8
           FROM runner.runs WHERE id = ANY ($1)""",
        run_ids,
    )
    response = handoff_pb2.CollectOutcomesResponse()
    for run_id, state, quiet, reason, detail, cause, cost, start, end in rows:
        if end:
            response.outcomes.add(
                run_id=run_id,
                state=state,
                quiet=quiet,
                reason=reason,
                detail=detail,
                cause=cause,
                cost_micros=cost,
                start_micros=start,
                end_micros=end,
            )
    if len(rows) < len(run_ids):
        response.unknown_run_ids.extend(set(run_ids) - {row[0] for row in rows})
    return response


async def last_result(conn: Executor, schedule_id: str, channel_id: str) -> LastResult | None:
    """Only from this channel: a schedule that was moved must not carry words across."""
    row = await conn.fetchrow(
        """SELECT m.text, r.end_time FROM runner.runs r
           JOIN runner.messages m ON m.channel_id = r.channel_id AND m.sequence = r.reply_sequence
           WHERE r.schedule_id = $1 AND r.state > 3 AND r.state = 4 AND r.channel_id = $2
           ORDER BY r.id DESC LIMIT 1""",
        schedule_id,
        channel_id,
    )
    return LastResult(*row) if row else None


async def running(conn: Executor, run_id: str) -> Row | None:
    """What a grant's run stands on, for as long as it has not ended."""
    return await conn.fetchrow(
        """SELECT agent_id, channel_id,
                  string_to_array(coalesce(approved_tools, ''), ',') AS approved_tools
           FROM runner.runs WHERE id = $1 AND state <= 3""",
        run_id,
    )


async def live_attended(conn: Executor, user_ids: Sequence[str]) -> list[str]:
    """Read off the indexes of live runs, and not these users' whole history."""
    rows = await conn.fetch(
        """SELECT id::text FROM runner.runs WHERE (state = 2 OR state IN (1, 3))
               AND session IS NOT NULL AND user_id || '' = ANY ($1)""",
        user_ids,
    )
    return [row[0] for row in rows]
