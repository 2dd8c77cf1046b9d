"""Deletes old runs and events, a small batch at a time. Dying here only leaves some for later.

Run ids begin with their time, so each sweep walks a primary key from where the last one stopped.
"""

from datetime import timedelta
from uuid import UUID

from smallhours.service.db import Database
from smallhours.settings import Env
from smallhours_runner import settings

_BATCH = 500
_FIRST = UUID(int=0)
_OLDER = """(lpad(to_hex((date_part('epoch', now() - $2::interval) * 1000)::int8), 12, '0')
             || repeat('0', 20))::uuid"""

# Kept whatever its age: a schedule's last result, and a run whose handoff could still be repeated.
_RUNS = f"""
    WITH seen AS (
        SELECT id FROM runner.runs WHERE id > $1 AND id < {_OLDER} ORDER BY id LIMIT {_BATCH}
    ), deleted AS (
        DELETE FROM runner.runs r WHERE id = ANY (ARRAY(SELECT id FROM seen))
            AND end_time < now() - $2::interval
            AND coalesce(wait_until < now() - interval '1 hour', true)
            AND (schedule_id IS NULL OR state <> 4 OR reply_sequence IS NULL OR (
                SELECT true FROM runner.runs later
                WHERE later.schedule_id = r.schedule_id AND later.id > r.id AND later.state > 3
                  AND later.state = 4 AND later.reply_sequence IS NOT NULL
                ORDER BY later.id LIMIT 1))
        RETURNING id
    ), streams AS (
        DELETE FROM runner.events WHERE run_id = ANY (ARRAY(SELECT id FROM deleted))
    ) SELECT id FROM seen ORDER BY id DESC LIMIT 1"""
_EVENTS = f"""
    WITH seen AS (
        SELECT run_id FROM runner.events WHERE run_id > $1 AND run_id < {_OLDER}
        ORDER BY run_id LIMIT {_BATCH}
    ), deleted AS (
        DELETE FROM runner.events WHERE run_id = ANY (ARRAY(
            SELECT id FROM runner.runs
            WHERE id = ANY (ARRAY(SELECT run_id FROM seen)) AND end_time < now() - $2::interval))
    ) SELECT run_id FROM seen ORDER BY run_id DESC LIMIT 1"""


class Retention:
    def __init__(self, db: Database, env: Env) -> None:
        self._db = db
        ages = {_RUNS: settings.RUN_RETENTION(env), _EVENTS: settings.EVENT_RETENTION(env)}
        self._ages: dict[str, timedelta] = {k: age for k, age in ages.items() if age is not None}
        self._reached: dict[str, UUID] = {}

    async def step(self) -> float | None:
        self._reached = self._reached or dict.fromkeys(self._ages, _FIRST)
        for statement, after in list(self._reached.items()):
            if last := await self._db.pool.fetchval(statement, after, self._ages[statement]):
                self._reached[statement] = last
            else:
                del self._reached[statement]
        return 0.1 if self._reached else None
