"""Posts the scheduler's messages through the runner.

A notice is written in the transaction that caused it and deleted once the runner has it. If this
dies in between, it is sent again under the same id, and the runner posts it once.
"""

from collections.abc import Sequence

from smallhours.runner.v1.handoff_pb2 import Notice, PostNoticesRequest
from smallhours.service.db import Connection, Database, Executor
from smallhours_scheduler.neighbours import Neighbours

TOPIC = "notices"
_BATCH = 500


async def owe(db: Database, conn: Connection, notices: Sequence[Notice]) -> None:
    if notices:
        await conn.executemany(
            "INSERT INTO scheduler.notices (user_id, notice) VALUES ($1, $2)",
            [(notice.user_id, notice.SerializeToString()) for notice in notices],
        )
        await db.notify(conn, TOPIC)


async def post(db: Database, neighbours: Neighbours) -> float | None:
    rows = await db.pool.fetch(
        f"SELECT position, notice FROM scheduler.notices ORDER BY position LIMIT {_BATCH}"
    )
    if not rows:
        return None
    request = PostNoticesRequest(notices=[Notice.FromString(row["notice"]) for row in rows])
    await neighbours.runner.PostNotices(request, **neighbours.to_runner())
    await db.pool.execute(
        "DELETE FROM scheduler.notices WHERE position = ANY ($1)", [row["position"] for row in rows]
    )
    return 0


async def any_owed(conn: Executor, user_id: str) -> bool:
    query = "SELECT EXISTS (SELECT FROM scheduler.notices WHERE user_id = $1)"
    return bool(await conn.fetchval(query, user_id))
