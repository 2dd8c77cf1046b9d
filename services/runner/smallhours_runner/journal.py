"""What the feed is read from: references to messages, charges and ended runs, in one order.

A writer appends in its own transaction and waits for nobody. Cursors are given afterwards, under a
lock, to rows that are already committed, so one that commits late lands after every cursor that a
reader has seen. Nothing depends on transaction ids, which a restore changes.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from smallhours import errors
from smallhours.service.db import Database, Executor

_BATCH = 2000


class Reference(NamedTuple):
    """One entry: a message by its channel and sequence, a charge or a run."""

    cursor: int
    channel_id: str = ""
    sequence: int = 0
    charge_id: int = 0
    run_id: str = ""


async def append(
    db: Database,
    conn: Executor,
    *,
    messages: Sequence[tuple[str, int]] = (),
    run_ids: Sequence[str] = (),
    charge_ids: Sequence[int] = (),
) -> None:
    """Call it in the transaction that posts the messages, ends the runs or books the charges."""
    if size := len(messages) + len(run_ids) + len(charge_ids):
        await conn.execute(
            f"INSERT INTO {db.schema}.journal (size, channel_ids, sequences, charge_ids, run_ids)"
            " VALUES ($1, $2, $3, $4, $5)",
            size,
            [channel_id for channel_id, _ in messages],
            [sequence for _, sequence in messages],
            charge_ids,
            run_ids,
        )


async def place(db: Database) -> bool:
    """Gives cursors to a batch of committed rows. True when more may be waiting."""
    if not await db.pool.fetchval("SELECT min(id) FROM runner.journal WHERE last_cursor IS NULL"):
        return False
    async with db.transaction() as conn:
        head = await conn.fetchval("SELECT last_cursor FROM runner.journal_head FOR UPDATE")
        rows = await conn.fetch(
            "SELECT id, size FROM runner.journal WHERE last_cursor IS NULL ORDER BY id LIMIT $1",
            _BATCH,
        )
        await conn.executemany(
            "UPDATE runner.journal SET last_cursor = $2 WHERE id = $1 AND last_cursor IS NULL",
            [(row["id"], head := head + row["size"]) for row in rows],
        )
        await conn.execute("UPDATE runner.journal_head SET last_cursor = $1", head)
    return len(rows) == _BATCH


async def latest(db: Database) -> int:
    """A cursor at or after everything that has been committed."""
    while await place(db):
        pass
    cursor: int = await db.pool.fetchval("SELECT last_cursor FROM runner.journal_head")
    return cursor


async def read(conn: Executor, after: int, limit: int) -> list[Reference]:
    """Entries that have a cursor, oldest first. After 0 means from the oldest that is kept."""
    # One statement, so that retention cannot pass between the check and the read.
    rows = await conn.fetch(
        """SELECT head.last_cursor AS head, head.expired_cursor, journal.*
           FROM runner.journal_head head LEFT JOIN LATERAL (
               SELECT * FROM runner.journal WHERE last_cursor > greatest($1, expired_cursor)
               AND last_cursor <= coalesce(
                   (SELECT min(last_cursor) FROM runner.journal
                    WHERE last_cursor >= greatest($1, expired_cursor) + $2),
                   head.last_cursor)
           ) journal ON true ORDER BY journal.last_cursor""",
        after,
        limit,
    )
    _check_cursor(after, rows[0]["expired_cursor"], rows[0]["head"])
    references: list[Reference] = []
    for row in rows if rows[0]["size"] else ():
        cursors = iter(range(row["last_cursor"] - row["size"] + 1, row["last_cursor"] + 1))
        posted = zip(row["channel_ids"], row["sequences"], strict=True)
        references += [Reference(next(cursors), *message) for message in posted]
        references += [Reference(next(cursors), charge_id=each) for each in row["charge_ids"]]
        references += [Reference(next(cursors), run_id=each) for each in row["run_ids"]]
    return [reference for reference in references if reference.cursor > after][:limit]


def _check_cursor(after: int, expired: int, head: int) -> None:
    if 0 < after < expired:
        raise errors.OutOfRange(
            "CURSOR_EXPIRED",
            f"Retention has deleted the feed up to cursor {expired}. Resume from there.",
            cursor=str(expired),
        )
    if after > head:
        raise errors.OutOfRange(
            "CURSOR_AHEAD",
            f"The feed ends at cursor {head}. That cursor is from another deployment, or from"
            " before a restore.",
            cursor=str(head),
        )


async def expire(db: Database, age: timedelta, keep_after: int | None) -> bool:
    """Deletes a batch of the oldest rows, none past `keep_after`. True when more may be due."""
    async with db.transaction() as conn:
        expired = await conn.fetchval("SELECT expired_cursor FROM runner.journal_head FOR UPDATE")
        rows = await conn.fetch(
            "SELECT last_cursor, create_time < now() - $2::interval AS old FROM runner.journal"
            " WHERE last_cursor > $1 ORDER BY last_cursor LIMIT 200",
            expired,
            age,
        )
        last = expired
        for cursor, old in rows:
            if not old or (keep_after is not None and cursor > keep_after):
                break
            last = cursor
        if last == expired:
            return False
        await conn.execute(
            "DELETE FROM runner.journal WHERE last_cursor > $1 AND last_cursor <= $2", expired, last
        )
        await conn.execute("UPDATE runner.journal_head SET expired_cursor = $1", last)
    return True
