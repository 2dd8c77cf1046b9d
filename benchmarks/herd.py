"""The nine o'clock herd: many `reminder` schedules due at one instant, to the message's commit."""

import asyncio
import contextlib
import math
import statistics
import time
from datetime import UTC, datetime

from benchmarks import agents, bench

OPEN = "SELECT count(*) = 0 FROM scheduler.firings WHERE outcome <= 2"
POSTED = "SELECT coalesce(sum(last_sequence), 0) >= $1 FROM runner.channels"


async def fire(cluster, due, count):
    await bench.sleep_until(due - 0.2)
    meter = await bench.cpu_meter(cluster)
    await bench.sleep_until(due + 0.3)
    await bench.wait_for(cluster, POSTED, count, every=0.25)
    await bench.wait_for(cluster, OPEN)
    cpu = await meter()
    late = await bench.replies_late(cluster, due, count)
    succeeded, settled = await cluster.sql.fetchrow(
        """SELECT count(*) FILTER (WHERE outcome = 3),
                  date_part('epoch', max(pg_xact_commit_timestamp(xmin)))
           FROM scheduler.firings"""
    )
    if succeeded != count:
        raise SystemExit(f"{count} schedules were due, and {succeeded} firings succeeded")
    return {
        "firings_per_s": count / max(late),
        "p50_s": bench.percentile(late, 0.5),
        "p99_s": bench.percentile(late, 0.99),
        "settled_after_s": settled - due - max(late),
        **{f"{name}_cpu_us": seconds / count * 1e6 for name, seconds in cpu.items()},
        **{f"{name}_peak_mb": bench.peak_mb(p) for name, p in bench.processes(cluster).items()},
    }


async def smallhours(server_url, count=10_000):
    async with bench.stack(server_url) as cluster:
        await bench.book(cluster, count)
        return await fire(cluster, await bench.make_due(cluster, 3), count)


async def among_a_million(server_url, count=100_000, stored=1_000_000):
    """Also what the services use while a million schedules wait."""
    async with bench.stack(server_url) as cluster:
        await bench.book(cluster, count)
        await bench.store_idle_schedules(cluster, stored - count)
        await bench.analyze(cluster)
        await cluster.sql.execute("CHECKPOINT")
        meter = await bench.cpu_meter(cluster)
        await asyncio.sleep(10)
        idle = {f"{name}_idle_cpu_pct": seconds * 10 for name, seconds in (await meter()).items()}
        due = await bench.make_due(cluster, 10, "user_id > 'user'")
        return idle | await fire(cluster, due, count)


async def alone(server_url, samples=5):
    """One schedule at a time on an idle stack, booked with `at:`."""
    async with bench.stack(server_url) as cluster:
        first, api = math.ceil(time.time()) + 2, cluster.api()
        for number in range(samples):
            due = datetime.fromtimestamp(first + 2 * number, UTC)
            await api.CreateSchedule(schedule=bench.schedule(number, when=f"at:{due.isoformat()}"))
        await bench.sleep_until(first + 2 * samples - 1)
        late = sorted(await bench.replies_late(cluster, first, samples))
        return {"lone_s": statistics.median(at - 2 * n for n, at in enumerate(late))}


async def while_busy(server_url, count=50_000):
    """What a person feels during a herd, which is made long enough to sample."""
    async with agents.model_server() as model, bench.stack(server_url, **model) as cluster:
        await bench.book(cluster, count)
        api = await agents.equip(cluster, ["person"], tools=[])
        mine = (await api.CreateSchedule(schedule=bench.schedule(0))).schedule

        async def first_token():
            run = (await api.StartRun(agent_id=agents.AGENT, prompt="Hello")).run
            async with contextlib.aclosing(api.WatchRun(id=run.id)) as replies:
                async for reply in replies:
                    if reply.event.HasField("text"):
                        return
            raise SystemExit("an attended run said nothing")

        async def sample(call, pause):
            times = []
            while not posted.done():
                began = time.perf_counter()
                await call()
                times.append((time.perf_counter() - began) * 1000)
                await asyncio.sleep(pause)
            return times

        quiet = await bench.timed(first_token, 10)
        due = await bench.make_due(cluster, 5, "user_id > 'user'")
        await bench.sleep_until(due)
        posted = asyncio.create_task(bench.wait_for(cluster, POSTED, count, every=0.25))
        gets, tokens = await asyncio.gather(
            sample(lambda: api.GetSchedule(id=mine.id), 0.01), sample(first_token, 0.1)
        )
        return {
            "get_p99_ms": bench.percentile(gets, 0.99),
            "first_token_p99_ms": bench.percentile(tokens, 0.99),
            "first_token_p50_ms": bench.percentile(tokens, 0.5),
            "first_token_idle_ms": quiet,
            "first_token_samples": len(tokens),
        }


async def one_owner(server_url, count=10_000):
    """All of one user's, so that their cap of runs at once sends the herd through the queue."""
    async with bench.stack(server_url, SMALLHOURS_MAX_ENABLED_PER_USER=str(count)) as cluster:
        await bench.book(cluster, count, per_user=count)
        return await fire(cluster, await bench.make_due(cluster, 3), count)
