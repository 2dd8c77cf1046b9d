"""The statements that put a run in the table, and that move it while no runner holds it."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import structlog
from prometheus_client import Gauge

from smallhours.runner.v1 import runs_pb2
from smallhours.service import telemetry
from smallhours.service.db import Connection, Database, Executor, Row
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner import journal
from smallhours_runner.credits import holds
from smallhours_runner.runs import jobs
from smallhours_runner.turn import Job, Result

# Topics of notifications. A run's own is keyed by its id.
QUEUE, CANCEL, RUN = "queue", "cancel", "run"

_ENDS: dict[int, str] = {
    number: name.removeprefix("RUN_STATE_").lower()
    for name, number in runs_pb2.RunState.items()
    if number > runs_pb2.RUN_STATE_PARKED
}
ENDED = telemetry.counter("smallhours_runs_ended", "Runs that ended", "state", _ENDS.values())
QUEUED = Gauge("smallhours_runs_queued", "Runs in the deployment that are waiting for a slot")

# What an ended run has no more use for.
CLEARED = "lease = NULL, lease_until = NULL, handoff = NULL, session = NULL, pending = NULL"

log = structlog.get_logger()


class Lease(NamedTuple):
    id: int
    length: timedelta


def _time(micros: str) -> str:
    return f"'epoch'::timestamptz + nullif({micros}, 0) * interval '1 microsecond'"


def count_ended(state: int, runs: int) -> None:
    ENDED.labels(_ENDS[state]).inc(runs)


def log_ended(run_id: str, schedule_id: str, ending: Result) -> None:
    """A run that went well is logged only at the debug level."""
    say = log.info if ending.reason else log.debug
    state = _ENDS[ending.state]
    say("run ended", run_id=run_id, schedule_id=schedule_id, state=state, reason=ending.reason)


async def export_metrics(db: Database) -> None:
    QUEUED.set(await db.pool.fetchval("SELECT count(*) FROM runner.runs WHERE state = 1"))


def _micros(time: str) -> str:
    return f"(date_part('epoch', {time}) * 1e6)::int8"


_NOW = _micros("clock_timestamp()")


async def now_micros(conn: Executor) -> int:
    micros: int = await conn.fetchval(f"SELECT {_NOW}")
    return micros


async def now_and_restored_micros(conn: Executor) -> tuple[int, int]:
    """The second is when the last deployment that was replaced by a backup stopped, or -1."""
    [(now, restored)] = await conn.fetch(
        f"SELECT {_NOW}, coalesce({_micros('max(stop_time)')}, -1) FROM runner.restores"
    )
    return now, restored


def _columns(batch: Sequence[Job]) -> list[list[object]]:
    return [
        [job.id for job in batch],
        [job.schedule_id for job in batch],
        [job.user_id for job in batch],
        [job.agent_id for job in batch],
        [job.channel_id for job in batch],
        [job.time_zone for job in batch],
        [job.prompt for job in batch],
        [job.labels_json or None for job in batch],
        [",".join(job.approved_tools) or None for job in batch],
        [job.due_micros for job in batch],
        [job.start_by_micros for job in batch],
    ]


_ARRAYS = """$1::uuid[], $2::uuid[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[],
             $8::jsonb[], $9::text[], $10::int8[], $11::int8[]"""
_PLAIN = "id, schedule_id, user_id, agent_id, channel_id, time_zone, prompt, labels, approved_tools"
_NAMES = f"{_PLAIN}, due_time, wait_until"
_VALUES = f"{_PLAIN}, {_time('due_time')}, {_time('wait_until')}"


async def admit(
    conn: Connection,
    batch: Sequence[Job],
    handoffs: Sequence[bytes | None],
    lease: Lease,
    traceparent: str,
) -> set[str]:
    """Queues those with a sealed handoff, and leases the rest. Gives the ids that were new."""
    added = await conn.fetchval(
        f"""WITH added AS (
                INSERT INTO runner.runs ({_NAMES}, handoff, traceparent, state, lease, lease_until,
                                         start_time, last_sequence)
                SELECT {_VALUES}, handoff, nullif($15, ''),
                       CASE WHEN handoff IS NULL THEN 2 ELSE 1 END,
                       CASE WHEN handoff IS NULL THEN $13::int8 END,
                       CASE WHEN handoff IS NULL THEN statement_timestamp() + $14 END,
                       CASE WHEN handoff IS NULL THEN statement_timestamp() END,
                       (handoff IS NULL)::int
                FROM unnest({_ARRAYS}, $12::bytea[]) AS job ({_NAMES}, handoff)
                ON CONFLICT DO NOTHING RETURNING id)
            SELECT array_agg(id::text) FROM added""",
        *_columns(batch),
        handoffs,
        *lease,
        traceparent,
    )
    return set(added or ())


async def record_unstarted(
    db: Database, conn: Connection, batch: Sequence[Job], ending: Result
) -> None:
    """Writes down why these will never start, unless a run with that id exists."""
    rows = await conn.fetch(
        f"""INSERT INTO runner.runs ({_NAMES}, state, reason, detail, cause, end_time)
            SELECT {_VALUES}, $12, $13, $14, $15, now()
            FROM unnest({_ARRAYS}) AS job ({_NAMES})
            ON CONFLICT DO NOTHING RETURNING id::text, schedule_id::text""",
        *_columns(batch),
        *(ending.state, ending.reason, ending.detail, ending.cause),
    )
    await _announce(db, conn, rows, ending)


async def add_attended(db: Database, conn: Connection, job: Job, traceparent: str) -> None:
    await conn.execute(
        """INSERT INTO runner.runs (id, state, user_id, agent_id, channel_id, time_zone, prompt,
                                    labels, session, traceparent)
           VALUES ($1, 1, $2, $3, $4, $5, $6, $7, $8, nullif($9, ''))""",
        *(job.id, job.user_id, job.agent_id, job.channel_id, job.time_zone, job.prompt),
        *(job.labels_json or None, jobs.session_of(job), traceparent),
    )
    await db.notify(conn, QUEUE)


async def lanes_waiting(conn: Executor) -> list[bool]:
    """Which of the lanes have a queue: False for attended runs, then True for unattended ones."""
    rows = await conn.fetch(
        """SELECT lane FROM unnest('{false,true}'::bool[]) lane WHERE (
               SELECT true FROM runner.runs WHERE state = 1 AND (schedule_id IS NOT NULL) = lane
               ORDER BY user_id, id LIMIT 1)"""
    )
    return [row[0] for row in rows]


# Given a plain false, the planner rewrites this into a form that the queue's index does not match.
_IN_LANE = "state = 1 AND (schedule_id IS NOT NULL) = (SELECT $1::bool)"


async def users_waiting(conn: Executor, unattended: bool, after: str, limit: int) -> list[str]:
    """The lane's users after that one, then round from the first: one index probe for each."""
    step = f"""SELECT user_id FROM runner.runs WHERE {_IN_LANE} AND user_id > {{}}
               ORDER BY user_id LIMIT 1"""
    rows = await conn.fetch(
        f"""WITH RECURSIVE later (id) AS (
                ({step.format("$2")})
                UNION ALL SELECT ({step.format("later.id")}) FROM later WHERE id IS NOT NULL
            ), earlier (id) AS (
                ({step.format("''")})
                UNION ALL SELECT ({step.format("earlier.id")}) FROM earlier WHERE id < $2)
            SELECT id FROM later WHERE id IS NOT NULL
            UNION ALL SELECT id FROM earlier WHERE id <= $2 LIMIT $3""",
        unattended,
        after,
        limit,
    )
    return [row[0] for row in rows]


async def heads(
    conn: Executor, unattended: bool, users: Sequence[str], each: int, full_agents: Sequence[str]
) -> list[Row]:
    """Every user's oldest run, then every user's second oldest, and so on."""
    return await conn.fetch(
        f"""SELECT id::text, user_id, agent_id
           FROM unnest($2::text[]) WITH ORDINALITY AS waiting (who, place), LATERAL (
               SELECT id, user_id, agent_id FROM runner.runs
               WHERE {_IN_LANE} AND user_id = who
                 AND agent_id <> ALL ($4) AND coalesce(wait_until > clock_timestamp(), true)
               ORDER BY id LIMIT $3) head
           ORDER BY row_number() OVER (PARTITION BY place ORDER BY head.id), place""",
        *(unattended, users, each, full_agents),
    )


async def take(db: Database, conn: Connection, run_ids: Sequence[str], lease: Lease) -> list[Row]:
    """Leases those that are still queued."""
    rows = await conn.fetch(
        """UPDATE runner.runs SET state = 2, lease = $2, lease_until = clock_timestamp() + $3,
               start_time = coalesce(start_time, clock_timestamp()),
               last_sequence = greatest(last_sequence, 1)
           WHERE id = ANY (ARRAY(
               SELECT id FROM runner.runs WHERE id = ANY ($1) AND state + 0 = 1
               FOR NO KEY UPDATE SKIP LOCKED))
           RETURNING id::text, schedule_id::text, user_id, agent_id, channel_id, time_zone, prompt,
               labels, handoff, session, pending, checkpoint, last_sequence, cost_micros, record,
               traceparent""",
        run_ids,
        *lease,
    )
    await db.notify(conn, RUN, run_ids)
    return rows


async def answer(
    db: Database, conn: Connection, row: Row, call_id: str, said: object, caller: Principal
) -> None:
    """Stores one answer to a locked, parked run. The last one queues it again."""
    session = json.loads(row["session"])
    session["answers"][call_id] = said
    # A key that may not spend subscription credit cannot do so by resuming another's run.
    session["job"]["purchased_credits_only"] |= caller.purchased_credits_only
    complete = len(session["answers"]) == len(runs_pb2.RunParked.FromString(row["pending"]).calls)
    await conn.execute(
        """UPDATE runner.runs SET session = $2, state = CASE WHEN $3 THEN 1 ELSE 3 END,
               wait_until = CASE WHEN NOT $3 THEN wait_until END
           WHERE id = $1""",
        *(row["id"], json.dumps(session), complete),
    )
    if complete:
        await db.notify(conn, QUEUE)


async def end(
    db: Database, conn: Connection, ending: Result, condition: str, *args: object
) -> list[str]:
    """Ends the runs that match, and frees what they hold. The condition's arguments start at $5."""
    rows = await conn.fetch(
        f"""UPDATE runner.runs SET state = $1, reason = $2, detail = $3, cause = $4,
                end_time = clock_timestamp(), checkpoint = NULL, {CLEARED}
            WHERE {condition} RETURNING id::text, schedule_id::text""",
        *(ending.state, ending.reason, ending.detail, ending.cause, *args),
    )
    run_ids = [row[0] for row in rows]
    if run_ids:
        await holds.release_runs(conn, run_ids)
        await _announce(db, conn, rows, ending)
        await db.notify(conn, QUEUE)
    return run_ids


async def cancel(
    db: Database, conn: Connection, run_ids: Sequence[str], ending: Result, *, started_too: bool
) -> None:
    """Ends the runs that wait. A running one is ended by its runner, which first settles it."""
    # Locked first, so that none slips from queued to running between the two statements.
    await conn.execute(
        "SELECT FROM runner.runs WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE", run_ids
    )
    await end(db, conn, ending, "id = ANY ($5) AND state + 0 IN (1, 3)", run_ids)
    if started_too:
        await conn.execute(
            """UPDATE runner.runs SET reason = $2, detail = $3
               WHERE id = ANY ($1) AND state + 0 = 2 AND reason IS NULL""",
            *(run_ids, ending.reason, ending.detail),
        )
        await db.notify(conn, CANCEL)


async def _announce(db: Database, conn: Connection, rows: list[Row], ending: Result) -> None:
    if run_ids := [row[0] for row in rows]:
        await journal.append(db, conn, run_ids=run_ids)
        await db.notify(conn, RUN, run_ids)
        count_ended(ending.state, len(run_ids))
        for run_id, schedule_id in rows:
            log_ended(run_id, schedule_id or "", ending)
