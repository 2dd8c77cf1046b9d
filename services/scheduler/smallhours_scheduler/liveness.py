"""Whether anything will fire: the sweep's heartbeat, the handoff backlog and holds."""

import asyncio
import time
from collections.abc import Collection
from datetime import timedelta

from smallhours.scheduler.v1.scheduler_pb2 import GetSweepStatusResponse, Hold
from smallhours.service.db import Database, Executor
from smallhours_scheduler import firings, metrics

# A warning needs only to know that some handoff is stuck, so it does not count a whole herd.
_SAMPLE = 1000
# Bad news is checked again sooner, so that a warning ends with its cause.
_FRESH_IF_WELL, _FRESH_IF_NOT = 1.0, 0.05


async def record_sweep(conn: Executor, expect_within: timedelta) -> None:
    await conn.execute(
        """INSERT INTO scheduler.sweeps AS s (last_time, expect_time)
           VALUES (now(), now() + $1::interval)
           ON CONFLICT (only_row) DO UPDATE
           SET last_time = now(), expect_time = greatest(s.expect_time, excluded.expect_time)""",
        expect_within,
    )


async def hold(conn: Executor, agent_id: str, note: str) -> Hold:
    create_time = await conn.fetchval(
        """INSERT INTO scheduler.holds (agent_id, note) VALUES ($1, $2)
           ON CONFLICT (agent_id) DO UPDATE SET note = $2 RETURNING create_time""",
        agent_id,
        note,
    )
    return Hold(agent_id=agent_id, note=note, create_time=create_time)


async def release(conn: Executor, agent_id: str) -> None:
    await conn.execute("DELETE FROM scheduler.holds WHERE agent_id = $1", agent_id)


async def holds(conn: Executor) -> list[Hold]:
    rows = await conn.fetch("SELECT * FROM scheduler.holds ORDER BY agent_id")
    return [Hold(**row) for row in rows]


def hold_warning(held: Hold) -> str:
    what = f"the schedules of the agent {held.agent_id!r}" if held.agent_id else "all schedules"
    note = f": {held.note}" if held.note else "."
    return f"An administrator has put {what} on hold, so they do not fire{note}"


async def read(conn: Executor, sample: int | None = None) -> GetSweepStatusResponse:
    """The status, with the warnings that concern everyone."""
    sweep = await conn.fetchrow(
        "SELECT last_time, expect_time > now() AS alive FROM scheduler.sweeps WHERE only_row"
    )
    backlog = await firings.backlog(conn, sample)
    status = GetSweepStatusResponse(
        sweeper_alive=bool(sweep and sweep["alive"]),
        last_sweep_time=sweep["last_time"] if sweep else None,
        handoff_backlog=backlog["count"],
        oldest_handoff_time=backlog["oldest"],
        holds=await holds(conn),
    )
    if not status.sweeper_alive:
        last = f"The last sweep was at {sweep[0]:%FT%TZ}" if sweep else "No sweep has ever run"
        status.warnings.append(
            f"No sweeper is alive, so nothing fires. {last}. "
            "An operator should run `smallhours sweep`."
        )
    if backlog["stuck"]:
        status.warnings.append(
            f"Handoffs to the runner are stuck: firings due since {backlog['oldest']:%FT%TZ} have "
            "not reached it. An operator should check the runner and the grants service."
        )
    return status


async def export_metrics(db: Database) -> None:
    status = await read(db.pool)
    oldest = status.oldest_handoff_time.seconds
    metrics.SWEEPER_ALIVE.set(status.sweeper_alive)
    metrics.LAST_SWEEP.set(status.last_sweep_time.seconds)
    metrics.HOLDS.set(len(status.holds))
    metrics.BACKLOG.set(status.handoff_backlog)
    metrics.OLDEST_HANDOFF.set(time.time() - oldest if oldest else 0)


class Warnings:
    """The warnings for replies, from a status that is at most a second old."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._status = GetSweepStatusResponse()
        self._stale_at = 0.0
        self._reading = asyncio.Lock()

    async def about(self, agent_ids: Collection[str]) -> list[str]:
        if time.monotonic() >= self._stale_at:
            async with self._reading:
                if time.monotonic() >= self._stale_at:
                    status = self._status = await read(self._db.pool, _SAMPLE)
                    fresh = _FRESH_IF_NOT if status.warnings or status.holds else _FRESH_IF_WELL
                    self._stale_at = time.monotonic() + fresh
        held = [one for one in self._status.holds if not one.agent_id or one.agent_id in agent_ids]
        return [*self._status.warnings, *map(hold_warning, held)]

    def forget(self) -> None:
        self._stale_at = 0.0
