"""Agent runs against a scripted model: how many a second, and how much memory while they wait."""

import asyncio
import contextlib
import json
import sys

from benchmarks import bench

AGENT = "bench"
ENDED = "SELECT count(*) >= $1 FROM runner.runs WHERE state > 3 AND schedule_id IS NOT NULL"


@contextlib.asynccontextmanager
async def model_server(*args):
    """Gives the settings that lead to it."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "benchmarks.model_server", *map(str, args)),
        stdout=asyncio.subprocess.PIPE,
        cwd=bench.ROOT,
    )
    try:
        yield json.loads(await process.stdout.readline())
    finally:
        process.kill()
        await process.wait()


async def equip(cluster, users, tools):
    agent = {"id": AGENT, "instructions": "Summarise the workspace.", "tools": tools}
    await cluster.api().PutAgent(agent=agent)
    await bench.gather(
        cluster.api(user).AddCredit(pool="POOL_PURCHASED", amount_micros=10**9) for user in users
    )
    return cluster.api(users[0])


async def _fire(cluster, count, charges_each):
    await equip(cluster, [f"user-{n}" for n in range(count // 5)], ["list_files"])
    await bench.book(cluster, count, per_user=5, agent_id=AGENT)
    # The lead also covers the runner's loading of its model client.
    due = await bench.make_due(cluster, 8)
    await bench.sleep_until(due - 0.2)
    meter = await bench.cpu_meter(cluster)
    await bench.wait_for(cluster, ENDED, count)
    cpu = await meter()
    late = await bench.replies_late(cluster, due, count)
    charges, streams = await cluster.sql.fetchrow(
        """SELECT (SELECT count(*) FROM runner.ledger WHERE run_id <> ''),
                  (SELECT count(DISTINCT run_id) FROM runner.events)"""
    )
    if (charges, streams) != (count * charges_each, count):
        raise SystemExit(f"{count} runs left {charges} charges and {streams} stored streams")
    return late, cpu


async def smallhours(server_url, runners=1, count=500):
    async with model_server() as model, bench.stack(server_url, **model) as cluster:
        for _ in range(runners - 1):
            await cluster.spawn("runner")
        late, cpu = await _fire(cluster, count, charges_each=2)
        used = {f"{name}_cpu_ms": seconds / count * 1000 for name, seconds in cpu.items()}
        return {"runs_per_s": count / max(late)} | used


async def peer(server_url, mode, count=500):
    async with model_server() as model:
        url = model["SMALLHOURS_MODEL_BASE_URL"]
        args = "--dsn", server_url, "--model-url", url, "--mode", mode, "-n", count
        return await bench.peer("peer_agent.py", *args)


async def waiting(server_url, count=1000):
    async with model_server("--hold", count) as model, bench.stack(server_url, **model) as cluster:
        await _fire(cluster, count, charges_each=1)
        return {"runner_peak_mb": bench.peak_mb(bench.processes(cluster)["runner"])}
