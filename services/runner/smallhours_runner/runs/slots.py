"""Concurrency caps: per deployment, agent and user, across replicas.

Replicas count what is free and lease it without waiting for one another. PostgreSQL counts again
as each commits, and rolls back one that would pass a cap.
"""

import json
from collections import Counter
from dataclasses import dataclass

import asyncpg

from smallhours.service.db import Connection
from smallhours.settings import Env
from smallhours_runner import settings
from smallhours_runner.turn import Runnable

# The weight that a replica starts at one go. The rest waits for the next round, or another replica.
ROUND = 1000

# Raised at the end of a transaction whose slots another took first. Nothing was kept.
Overbooked = asyncpg.SerializationError


@dataclass(frozen=True)
class Caps:
    deployment: int
    user: int
    replica: int

    @classmethod
    def read(cls, env: Env) -> "Caps":
        return cls(
            settings.MAX_RUNS(env),
            settings.MAX_RUNS_PER_USER(env),
            settings.MAX_RUNS_PER_REPLICA(env),
        )


class Slots:
    """What was free when a round began, less what it has taken."""

    def __init__(self, caps: Caps, here: int, used: list[tuple[str, str, int]]) -> None:
        self.by_user: Counter[str] = Counter()
        self.by_agent: Counter[str] = Counter()
        for user_id, agent_id, runs in used:
            self.by_user[user_id] += runs
            self.by_agent[agent_id] += runs
        self._caps = caps
        self._agent_caps: dict[str, int] = {}
        self._anywhere = caps.deployment - self.by_agent.total()
        self._here = caps.replica - here
        self._weight = ROUND

    def any_left(self) -> bool:
        return self._anywhere > 0 and self._here > 0 and self._weight > 0

    def agent_is_full(self, agent: Runnable) -> bool:
        return 0 < agent.spec.max_concurrent_runs <= self.by_agent[agent.spec.id]

    def take(self, user_id: str, agent: Runnable) -> bool:
        running = self.by_user.get(user_id, 0)
        if running >= self._caps.user or not self.any_left():
            return False
        if cap := agent.spec.max_concurrent_runs:
            if self.agent_is_full(agent):
                return False
            self.by_agent[agent.spec.id] += 1
            self._agent_caps[agent.spec.id] = cap
        self.by_user[user_id] = running + 1
        self._anywhere -= 1
        self._here -= 1
        self._weight -= agent.weight
        return True

    def cede(self, agent: Runnable) -> None:
        """Another replica is starting a run that was taken: it still fills the shared caps."""
        self._here += 1
        self._weight += agent.weight

    async def claim(self, conn: Connection, lease_id: int) -> None:
        """Call it in the transaction that leases what was taken."""
        await conn.execute(
            "INSERT INTO runner.slot_claims VALUES ($1, $2, $3, $4)",
            *(lease_id, self._caps.deployment, self._caps.user, json.dumps(self._agent_caps)),
        )


async def count(conn: Connection, caps: Caps, here: int, *, behind_queue: bool) -> Slots:
    """A newcomer is `behind_queue`: queued runs count as running, so it never takes their place.

    Any replica may start a queued run, so only attended ones count against this replica's own cap.
    """
    used = await conn.fetch(
        """SELECT user_id, agent_id, count(*), count(*) FILTER (WHERE goes_first) FROM (
               SELECT user_id, agent_id, false AS goes_first FROM runner.runs WHERE state = 2
               UNION ALL (SELECT user_id, agent_id, schedule_id IS NULL FROM runner.runs
                          WHERE state = 1 LIMIT $1)
           ) live GROUP BY 1, 2""",
        caps.deployment if behind_queue else 0,
    )
    here += sum(row[3] for row in used)
    return Slots(caps, here, [(row[0], row[1], row[2]) for row in used])
