"""The statements of a runner that holds runs. Each names its lease, so a lost one changes nothing.

A lease is lost when the row no longer names it: its expiry only lets another replica end the run.
`state + 0` and the like keep a statement on the primary key, whatever the statistics say.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, Protocol

from smallhours.service.db import Connection, Executor
from smallhours_runner.channels import members
from smallhours_runner.runs import endings
from smallhours_runner.runs.queue import CLEARED
from smallhours_runner.turn import Job, Result


class Held(Protocol):
    @property
    def job(self) -> Job: ...
    @property
    def lease_id(self) -> int: ...


class Chunk(NamedTuple):
    last_sequence: int
    events: list[bytes]


# Stands for a run that this replica may no longer write to. It is never stored.
LOST = endings.RUNNER_LOST._replace(reason="LEASE_LOST")


async def lock(conn: Connection, held: Held) -> int | None:
    """Keeps the lease until commit, and gives the run's cost so far. None if the lease is lost."""
    cost: int | None = await conn.fetchval(
        "SELECT cost_micros FROM runner.runs WHERE id = $1 AND lease + 0 = $2 FOR NO KEY UPDATE",
        held.job.id,
        held.lease_id,
    )
    return cost


async def add_cost(conn: Connection, run_id: str, micros: int) -> int:
    cost: int = await conn.fetchval(
        "UPDATE runner.runs SET cost_micros = cost_micros + $2 WHERE id = $1 RETURNING cost_micros",
        run_id,
        micros,
    )
    return cost


async def renew(conn: Executor, batch: Sequence[Held], length: timedelta) -> None:
    """A row that is locked just now is in use, and waits for the next renewal."""
    await conn.execute(
        """UPDATE runner.runs SET lease_until = clock_timestamp() + $3 WHERE id = ANY (ARRAY(
               SELECT id FROM runner.runs WHERE id = ANY ($1) AND lease + 0 = ANY ($2)
               FOR NO KEY UPDATE SKIP LOCKED))""",
        [held.job.id for held in batch],
        list({held.lease_id for held in batch}),
        length,
    )


async def objections(conn: Executor, batch: Sequence[Held]) -> list[Result | None]:
    """For each run, why the database would not let it go on: lease, cancellation or membership."""
    rows = await conn.fetch(
        "SELECT id::text, lease, reason, detail FROM runner.runs WHERE id = ANY ($1)",
        [held.job.id for held in batch],
    )
    stored = {row[0]: row for row in rows}
    inside = await members.current(conn, {(h.job.channel_id, h.job.user_id) for h in batch})

    def objection(held: Held) -> Result | None:
        row = stored.get(held.job.id)
        if not row or row["lease"] != held.lease_id:
            return LOST
        if row["reason"]:
            return endings.cancelled(row["reason"], row["detail"])
        return None if (held.job.channel_id, held.job.user_id) in inside else endings.NOT_A_MEMBER

    return [objection(held) for held in batch]


async def store_chunks(conn: Executor, chunks: Sequence[tuple[Held, Chunk]]) -> None:
    """Safe to repeat: a chunk keeps its numbers, and is stored once."""
    in_lock_order = sorted((held.job.id, held.lease_id, *chunk) for held, chunk in chunks)
    await conn.executemany(
        """WITH run AS (
               UPDATE runner.runs SET last_sequence = $3
               WHERE id = $1 AND lease + 0 = $2 AND last_sequence < $3 RETURNING id)
           INSERT INTO runner.events SELECT id, $3, $4 FROM run""",
        in_lock_order,
    )


async def finish(
    conn: Connection,
    batch: Sequence[Held],
    results: Sequence[Result],
    replies: Sequence[int | None],
    records: Sequence[str | None],
) -> bool:
    """False unless every run took its result. One that is being cancelled takes only that."""
    updated = await conn.execute(
        f"""UPDATE runner.runs r SET state = f.state, quiet = f.quiet, reason = f.reason,
                detail = f.detail, cause = f.cause, reply_sequence = f.reply, record = f.record,
                end_time = statement_timestamp(), checkpoint = NULL, {CLEARED}
            FROM unnest($1::uuid[], $2::int8[], $3::int2[], $4::bool[], $5::text[], $6::text[],
                        $7::int2[], $8::int8[], $9::jsonb[])
                AS f (id, lease, state, quiet, reason, detail, cause, reply, record)
            WHERE r.id = f.id AND r.lease - f.lease = 0 AND (r.reason IS NULL OR f.state = 6)""",
        [held.job.id for held in batch],
        [held.lease_id for held in batch],
        [result.state for result in results],
        [result.quiet for result in results],
        [result.reason or None for result in results],
        [result.detail or None for result in results],
        [result.cause for result in results],
        replies,
        records,
    )
    return updated == f"UPDATE {len(batch)}"


async def park(
    conn: Connection,
    held: Held,
    pending: bytes,
    checkpoint: bytes,
    record: str | None,
    seconds_used: float,
    timeout: timedelta,
) -> bool:
    updated = await conn.execute(
        """UPDATE runner.runs SET state = 3, lease = NULL, lease_until = NULL, pending = $3,
               checkpoint = $4, record = $5, wait_until = now() + $7,
               session = session
                   || jsonb_build_object('answers', '{}'::jsonb, 'seconds', $6::float8)
           WHERE id = $1 AND lease + 0 = $2 AND reason IS NULL""",
        *(held.job.id, held.lease_id, pending, checkpoint, record, seconds_used, timeout),
    )
    return updated == "UPDATE 1"
