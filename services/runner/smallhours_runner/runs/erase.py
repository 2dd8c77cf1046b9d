"""Erases a user's runs, with their streams."""

from smallhours.service.db import Database
from smallhours_runner.runs import endings, queue

_BATCH = 1000


async def forget(db: Database, user_id: str, _pseudonym: str) -> bool:
    """A batch at a time. A running one is first stopped by its runner, which settles its hold."""
    async with db.transaction() as conn:
        rows = await conn.fetch(
            f"SELECT id::text FROM runner.runs WHERE user_id = $1 ORDER BY id DESC LIMIT {_BATCH}",
            user_id,
        )
        run_ids = [row[0] for row in rows]
        ending = endings.cancelled("USER_ERASED", "Its user was erased.")
        await queue.cancel(db, conn, run_ids, ending, started_too=True)
        await conn.execute("DELETE FROM runner.events WHERE run_id = ANY ($1)", run_ids)
        deleted = await conn.execute(
            "DELETE FROM runner.runs WHERE id = ANY ($1) AND end_time IS NOT NULL", run_ids
        )
    return len(run_ids) < _BATCH and deleted == f"DELETE {len(run_ids)}"
