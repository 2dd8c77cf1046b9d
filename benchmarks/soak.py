"""Keeps the services under steady load, and fails unless memory, connections and files stay flat.

The first quarter is warm-up. Flat means that the last quarter's median is within ALLOWED of the
second quarter's.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil
import structlog
import uvloop

from benchmarks import agents, bench
from smallhours.runner.v1 import runs_pb2
from smallhours.service import peers
from smallhours.stack import postgres
from tests.runner.receiver import Receiver

USERS = [f"user-{number}" for number in range(10)]
REMINDERS_EACH, REMINDER_SECONDS, MODEL_SECONDS, VISIT_SECONDS = 3, 10, 20, 2
SAMPLE_SECONDS = 5
# A pool may open a connection or two late. One leaked by each run or watcher would be hundreds.
ALLOWED = {"memory_mb": 3, "database_connections": 2, "sockets": 4, "open_files": 4, "threads": 2}
SETTINGS = {"SMALLHOURS_MIN_INTERVAL": "1s", "SMALLHOURS_FETCH_ALLOW": "127.0.0.1"}


async def book(cluster, receiver):
    """A user at a time, so that the firings are spread out and not one herd."""
    await agents.equip(cluster, USERS, ["list_files"])
    await cluster.api(USERS[0]).CreateWebhook(webhook={"url": receiver.url})
    wanted = [("reminder", REMINDER_SECONDS)] * REMINDERS_EACH + [(agents.AGENT, MODEL_SECONDS)]
    for user in USERS:
        for agent_id, seconds in wanted:
            schedule = {"agent_id": agent_id, "prompt": "Stand-up", "when": f"every:{seconds}s"}
            await cluster.api(user).CreateSchedule(schedule=schedule)
        await asyncio.sleep(REMINDER_SECONDS / len(USERS))


async def hang_up(stream, done):
    """Reads for a second, and leaves without waiting for the end."""
    with contextlib.suppress(TimeoutError):
        async with contextlib.aclosing(stream), asyncio.timeout(1):
            async for _ in stream:
                pass
    done["watchers"] += 1


async def visit(cluster, done):
    """Starts a run, and watches it, its channel and the feed on a connection that then closes."""
    for user in itertools.cycle(USERS):
        pace = asyncio.create_task(asyncio.sleep(VISIT_SECONDS))
        async with peers.dial(cluster.address("runner"), cluster.env) as channel:
            api = cluster.api(user).on("runner", channel)
            run = (await api.StartRun(agent_id=agents.AGENT, prompt="Go.")).run
            streams = api.WatchRun(id=run.id), api.WatchMessages(), api.WatchFeed()
            await asyncio.gather(*(hang_up(stream, done) for stream in streams))
        await cluster.api(user).ListSchedules()
        await pace


async def sample(cluster):
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'smallhours-' || $1"
    for name, process in bench.processes(cluster).items():
        yield name, "memory_mb", process.memory_info().rss / 2**20
        yield name, "database_connections", await cluster.sql.fetchval(query, name)
        yield name, "sockets", len(process.net_connections("tcp"))
        yield name, "open_files", process.num_fds()
        yield name, "threads", process.num_threads()


def cores(cluster, server, seconds):
    """What the services and PostgreSQL have used since they started."""
    everyone = *bench.processes(cluster).values(), server, *server.children()
    return sum(sum(process.cpu_times()[:4]) for process in everyone) / seconds


async def soak(server_url, server, seconds):
    series, done = defaultdict(list), Counter()
    async with (
        Receiver() as receiver,
        agents.model_server() as model,
        bench.stack(server_url, **SETTINGS, **model) as cluster,
    ):
        await book(cluster, receiver)
        began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            visitor = tasks.create_task(visit(cluster, done))
            while time.monotonic() < began + seconds:
                async for name, what, value in sample(cluster):
                    series[f"{name} {what}"].append(value)
                await asyncio.sleep(SAMPLE_SECONDS)
            visitor.cancel()
        bench.log(f"the services and PostgreSQL used {cores(cluster, server, seconds):.2f} cores")
        for agent_id, state, count in await cluster.sql.fetch(
            "SELECT agent_id, state, count(*) FROM runner.runs GROUP BY 1, 2"
        ):
            done[f"{agent_id} {runs_pb2.RunState.Name(state)}"] = count
        done["webhook deliveries"] = len(receiver.received)
    return series, done


def shortfalls(done, seconds):
    """Services that did nothing would be flat too."""
    visits = seconds / VISIT_SECONDS
    reminders = seconds / REMINDER_SECONDS * REMINDERS_EACH
    expected = {
        "reminder RUN_STATE_SUCCEEDED": reminders * len(USERS),
        f"{agents.AGENT} RUN_STATE_SUCCEEDED": seconds / MODEL_SECONDS * len(USERS) + visits,
        "watchers": 3 * visits,
        "webhook deliveries": reminders,
    }
    return [what for what, count in expected.items() if done[what] < 0.9 * count]


def quarters(values):
    size = len(values) / 4
    return [statistics.median(values[round(n * size) : round((n + 1) * size)]) for n in range(4)]


def growing(series):
    return [
        name
        for name, values in series.items()
        if quarters(values)[3] - quarters(values)[1] > ALLOWED[name.split()[1]]
    ]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--json", type=Path, help="write every sample here")
    args = parser.parse_args()
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    seconds = args.minutes * 60
    with tempfile.TemporaryDirectory() as folder:
        url = postgres.start(Path(folder))
        try:
            server = psutil.Process(postgres.pid(Path(folder)))
            series, done = uvloop.run(soak(url, server, seconds))
        finally:
            postgres.stop(Path(folder), immediate=True)
    if args.json:
        args.json.write_text(json.dumps(series))
    for what, count in sorted(done.items()):
        print(f"{what:32}{count:8}")
    print("\nMedians by quarter")
    for name, values in series.items():
        print(f"{name:32}" + "".join(f"{median:8.1f}" for median in quarters(values)))
    faults = [f"{name} is not flat" for name in growing(series)]
    faults += [f"too few: {what}" for what in shortfalls(done, seconds)]
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
