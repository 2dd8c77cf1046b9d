import time

import pytest

from smallhours.service import ids


class Sweep:
    """Makes the scheduler's calls by hand, so that a test decides what is handed off and when."""

    def __init__(self, cluster):
        self.grants = cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"])
        self.runner = cluster.api("", cluster.env["WORKER_SHARED_SECRET"])

    async def firing(self, user="user-1", agent="reminder", schedule_id=None, within=600, **fields):
        """The run's id, and its handoff."""
        now = time.time()
        claims = {
            "user_id": user,
            "schedule_id": schedule_id or ids.new_id(),
            "run_id": ids.new_id(),
            "expire_time": int(now) + 3600,
        }
        checked = await self.runner.CheckBookings(bookings=[{"user_id": user, "agent_id": agent}])
        return claims["run_id"], {
            "grant": (await self.grants.MintGrants(claims=[claims])).tokens[0],
            "agent_id": agent,
            "channel_id": checked.checks[0].channel_id,
            "prompt": "Stand-up",
            "time_zone": "UTC",
            "due_micros": int(now * 1e6),
            "start_by_micros": int((now + within) * 1e6),
            "time_limit_seconds": 600,
        } | fields

    async def fire(self, *args, **fields):
        run_id, handoff = await self.firing(*args, **fields)
        assert not (await self.runner.HandOff(handoffs=[handoff])).refused
        return run_id


@pytest.fixture
def sweep(cluster):
    return Sweep(cluster)


@pytest.fixture
def equip(cluster):
    """Once a runner is up: defines the model agent `helper`, and funds these users."""

    async def equip(*users, **agent):
        await cluster.api().PutAgent(agent={"id": "helper", "tools": ["write_file"]} | agent)
        for user in users or ["user-1"]:
            await cluster.api(user).AddCredit(pool="POOL_PURCHASED", amount_micros=10_000_000)
        return cluster.api()

    return equip
