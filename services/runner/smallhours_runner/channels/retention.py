"""Deletes old messages, if the operator asks. Dying here only leaves some for the next round.

It walks the primary key, so posting pays for no index on age, and leaves a channel at its first
batch that ends in a message young enough to keep.
"""

from datetime import timedelta

from smallhours.runner.v1.channels_pb2 import AUTHOR_AGENT
from smallhours.service.db import Database
from smallhours_runner.channels.messages import END

_START = "", 0
# A schedule's latest reply is its last result, and a notice's key guards against its repeat.
_BATCH = f"""
    WITH seen AS (
        SELECT ctid AS place, channel_id, sequence, create_time < now() - $3::interval AS old
        FROM runner.messages WHERE (channel_id, sequence) > ($1, $2)
        ORDER BY channel_id, sequence LIMIT 500
    ), deleted AS (
        DELETE FROM runner.messages m WHERE ctid = ANY (ARRAY(SELECT place FROM seen WHERE old))
            AND (dedupe_key = '' OR create_time < now() - interval '24 hours')
            AND (author <> {AUTHOR_AGENT} OR schedule_id = '' OR (
                SELECT true FROM runner.messages later
                WHERE later.channel_id = m.channel_id AND later.sequence > m.sequence
                  AND later.schedule_id = m.schedule_id AND later.author = {AUTHOR_AGENT}
                ORDER BY later.sequence LIMIT 1))
    ) SELECT channel_id, sequence, old FROM seen ORDER BY channel_id DESC, sequence DESC LIMIT 1"""


class MessageRetention:
    def __init__(self, db: Database, age: timedelta) -> None:
        self._db, self._age = db, age
        self._reached = _START

    async def step(self) -> float | None:
        if not (last := await self._db.pool.fetchrow(_BATCH, *self._reached, self._age)):
            self._reached = _START
            return None
        self._reached = last["channel_id"], last["sequence"] if last["old"] else END
        return 0.05
