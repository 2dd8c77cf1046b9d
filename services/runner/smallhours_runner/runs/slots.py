"""Concurrency caps: per deployment, agent and user, across replicas."""

from collections import Counter
from dataclasses import dataclass

from smallhours.service.db import Connection
from smallhours.settings import Env
from smallhours_runner import settings
from smallhours_runner.turn import Runnable

# The weight that a replica starts at one go. The rest waits for the next round, or another replica.
ROUND = 1000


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
    """What is free in one round. It holds only while the transaction that counted it is open."""

    def __init__(self, caps: Caps, here: int, used: list[tuple[str, str, int]]) -> None:
        self.by_user: Counter[str] = Counter()
        self.by_agent: Counter[str] = Counter()
        for user_id, agent_id, runs in used:
            self.by_user[user_id] += runs
            self.by_agent[agent_id] += runs
        self.free = min(caps.deployment - self.by_agent.total(), caps.replica - here)
        self._per_user = caps.user
        self._weight = ROUND

    def agent_is_full(self, agent: Runnable) -> bool:
        return 0 < agent.spec.max_concurrent_runs <= self.by_agent[agent.spec.id]

    def take(self, user_id: str, agent: Runnable) -> bool:
        running = self.by_user.get(user_id, 0)
        if self.free <= 0 or self._weight <= 0 or running >= self._per_user:
            return False
        if agent.spec.max_concurrent_runs:
            if self.agent_is_full(agent):
                return False
            self.by_agent[agent.spec.id] += 1
        self.by_user[user_id] = running + 1
        self.free -= 1
        self._weight -= agent.weight
        return True


async def count(conn: Connection, caps: Caps, here: int, *, behind_queue: bool) -> Slots:
    """Locks out other replicas' rounds until commit.

    A newcomer is `behind_queue`: queued runs count as running, so it never takes their place.
    """
    await conn.execute("SELECT pg_advisory_xact_lock(hashtext('runner.slots'))")
    used = await conn.fetch(
        """SELECT user_id, agent_id, count(*) FROM (
               SELECT user_id, agent_id FROM runner.runs WHERE state = 2
               UNION ALL (SELECT user_id, agent_id FROM runner.runs WHERE state = 1 LIMIT $1)
           ) live GROUP BY 1, 2""",
        caps.deployment if behind_queue else 0,
    )
    return Slots(caps, here, [(row[0], row[1], row[2]) for row in used])
