"""Replays a run's stream and follows it. Each watcher reads the table at its own pace."""

from collections.abc import AsyncGenerator

from smallhours.errors import OutOfRange
from smallhours.runner.v1.runs_pb2 import RunEvent, RunStarted
from smallhours.service.db import Database, pause
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner.runs import queue, records

_POLL_SECONDS = 1.0


async def events(
    db: Database, caller: Principal, run_id: str, after: int
) -> AsyncGenerator[RunEvent, None]:
    run_id = (await records.visible(db.pool, caller, run_id))["id"]
    with db.subscribe(queue.RUN, run_id) as woken:
        while True:
            # The row is read first: every event that it counts is then there to be read.
            row = await db.pool.fetchrow(
                "SELECT state, last_sequence, start_time FROM runner.runs WHERE id = $1", run_id
            )
            if row and after == 0 and row["last_sequence"]:
                after = 1
                yield RunEvent(sequence=1, time=row["start_time"], started=RunStarted())
            while row and after < row["last_sequence"]:
                for event in await _stored(db, run_id, after):
                    after = event.sequence
                    yield event
            if not row or records.has_ended(row["state"]):
                ended = await records.visible(db.pool, caller, run_id)
                if after <= ended["last_sequence"]:
                    run = records.to_run(ended)
                    yield RunEvent(
                        sequence=ended["last_sequence"] + 1, time=run.end_time, ended=run
                    )
                return
            await pause(woken, _POLL_SECONDS)


async def _stored(db: Database, run_id: str, after: int) -> list[RunEvent]:
    chunks = await db.pool.fetch(
        """SELECT events FROM runner.events WHERE run_id = $1 AND last_sequence > $2
           ORDER BY last_sequence LIMIT 20""",
        run_id,
        after,
    )
    found = (RunEvent.FromString(event) for chunk in chunks for event in chunk[0])
    if new := [event for event in found if event.sequence > after]:
        return new
    raise OutOfRange(
        "EVENTS_EXPIRED", "This run's events are past their retention. GetRun has its result."
    )
