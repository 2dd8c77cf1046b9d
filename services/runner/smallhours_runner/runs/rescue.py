"""Ends the runs that nobody else will: a dead runner's, and those that have waited too long.

Any replica does it, one transaction to a batch, so dying here leaves the rest for the next look.
"""

from smallhours_runner.runs import endings, queue
from smallhours_runner.runs.worker import Worker

_BATCH = 1000
_OVERDUE = "state IN (1, 3) AND wait_until < now()"
# After a restart of the database, live runners get a moment to renew. Our own are never taken.
_LAPSED = """state = 2 AND lease_until < now() AND lease + 0 <> ALL (${0})
             AND pg_postmaster_start_time() + ${1}::interval < now()"""


def _some(condition: str) -> str:
    return f"""id = ANY (ARRAY(SELECT id FROM runner.runs WHERE {condition}
                               LIMIT {_BATCH} FOR NO KEY UPDATE SKIP LOCKED))"""


class Rescuer:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._db = worker, worker.runtime.db

    async def step(self) -> float | None:
        ours = list({turn.lease_id for turn in self._worker.held})
        lapsed = (ours, self._worker.lease_length / 2)
        if not await self._db.pool.fetchval(
            f"""SELECT (SELECT true FROM runner.runs WHERE {_OVERDUE} ORDER BY wait_until LIMIT 1)
                    OR (SELECT true FROM runner.runs WHERE {_LAPSED.format(1, 2)}
                        ORDER BY lease LIMIT 1)""",
            *lapsed,
        ):
            return None
        most = 0
        for ending, condition, args in (
            (endings.RUNNER_LOST, _LAPSED.format(5, 6), lapsed),
            (endings.TOO_LATE, f"{_OVERDUE} AND state + 0 = 1", ()),
            (endings.APPROVAL_TIMEOUT, f"{_OVERDUE} AND state + 0 = 3", ()),
        ):
            async with self._db.transaction() as conn:
                ended = await queue.end(self._db, conn, ending, _some(condition), *args)
            most = max(most, len(ended))
        return 0 if most == _BATCH else None
