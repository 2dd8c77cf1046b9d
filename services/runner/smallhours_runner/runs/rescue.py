"""Ends the runs that nobody else will: a dead runner's, and those that have waited too long.

Any replica does it, one transaction to a batch, so dying here leaves the rest for the next look.

An outage of the database keeps every runner from renewing. So a replica that has just started, or
has been out of touch itself, gives the others half a lease before it takes their silence for death.
"""

import math
import time

from smallhours_runner.runs import endings, queue
from smallhours_runner.runs.worker import Worker
from smallhours_runner.turn import Result

_BATCH = 1000
_OVERDUE = "state IN (1, 3) AND wait_until < now()"
# Our own are never taken.
_LAPSED = "state = 2 AND lease_until < now() AND lease + 0 <> ALL (${})"
# It looks each second, so a gap of this many means that it was out of touch.
_GAP = 3


def _some(condition: str) -> str:
    return f"""id = ANY (ARRAY(SELECT id FROM runner.runs WHERE {condition}
                               LIMIT {_BATCH} FOR NO KEY UPDATE SKIP LOCKED))"""


class Rescuer:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._db = worker, worker.runtime.db
        self._looked = self._in_touch_since = -math.inf

    async def step(self) -> float | None:
        ours = list({turn.lease_id for turn in self._worker.held})
        any_due = await self._db.pool.fetchval(
            f"""SELECT (SELECT true FROM runner.runs WHERE {_OVERDUE} ORDER BY wait_until LIMIT 1)
                    OR (SELECT true FROM runner.runs WHERE {_LAPSED.format(1)}
                        ORDER BY lease LIMIT 1)""",
            ours,
        )
        now = time.monotonic()
        if now - self._looked > _GAP:
            self._in_touch_since = now
        self._looked = now
        if not any_due:
            return None
        cases: list[tuple[Result, str, list[object]]] = [
            (endings.TOO_LATE, f"{_OVERDUE} AND state + 0 = 1", []),
            (endings.APPROVAL_TIMEOUT, f"{_OVERDUE} AND state + 0 = 3", []),
        ]
        if now - self._in_touch_since > self._worker.lease_length.total_seconds() / 2:
            cases.insert(0, (endings.RUNNER_LOST, _LAPSED.format(5), [ours]))
        most = 0
        for ending, condition, args in cases:
            async with self._db.transaction() as conn:
                ended = await queue.end(self._db, conn, ending, _some(condition), *args)
            most = max(most, len(ended))
        return 0 if most == _BATCH else None
