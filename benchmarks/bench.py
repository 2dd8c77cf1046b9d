"""What every benchmark stands on: the services as processes on a scratch database, fsync on."""

import asyncio
import contextlib
import json
import math
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.harness import Cluster
from tests.harness.databases import scratch_database

ROOT = Path(__file__).resolve().parent.parent
EXPRESSIONS = (
    *("0 9 * * 1-5", "0 9 * * *", "30 8 * * 1", "0 9 1 * *", "0 9,17 * * *"),
    *("15 7 * * 2,4", "0 */6 * * *", "45 6 * * 1-6", "0 9 L * *", "0 10 * * 1#1"),
)
ZONES = ("UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Australia/Sydney")
RULES = [(expression, zone) for expression in EXPRESSIONS for zone in ZONES]
PER_USER = 20


def log(message):
    print(f"[{time.strftime('%T')}] {message}", file=sys.stderr, flush=True)


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


@contextlib.asynccontextmanager
async def stack(server_url, **env):
    """The three services as processes, with default settings but for `env`."""
    async with scratch_database(server_url) as url:
        with tempfile.TemporaryDirectory() as folder:
            async with Cluster(url, Path(folder)) as cluster:
                cluster.env |= env
                await cluster.spawn()
                yield cluster


def schedule(number, **fields):
    when, zone = RULES[number % len(RULES)]
    return {
        "name": f"routine-{number}",
        "agent_id": "reminder",
        "prompt": f"Stand-up {number}: say what you finished, what is next and what is in the way.",
        "when": when,
        "time_zone": zone,
    } | fields


async def gather(calls, at_once=8):
    """Runs the awaitables of a generator, this many at a time."""

    async def drain():
        for call in calls:
            await call

    await asyncio.gather(*(drain() for _ in range(at_once)))


async def book(cluster, count, per_user=PER_USER, **fields):
    """Books schedules through the API, and gives their owners."""
    users = {}
    for number in range(count):
        users.setdefault(f"user-{number // per_user}", []).append(schedule(number, **fields))
    await gather(
        cluster.api(user).ApplySchedules(set_name="bench", schedules=schedules)
        for user, schedules in users.items()
    )
    return list(users)


async def analyze(cluster):
    """As autovacuum would have, long before 09:00. It leaves near-empty tables alone."""
    for (table,) in await cluster.sql.fetch(
        "SELECT relid::regclass::text FROM pg_stat_user_tables"
    ):
        if await cluster.sql.fetchval(
            f"SELECT count(*) > 50 FROM (SELECT FROM {table} LIMIT 51) t"
        ):
            await cluster.sql.execute(f"VACUUM ANALYZE {table}")


async def make_due(cluster, lead, condition="true"):
    """Moves the clocks to one instant, since cron's own would cost a minute's wait for each run."""
    await analyze(cluster)
    due = math.ceil(time.time() + lead)
    await cluster.sql.execute(
        f"UPDATE scheduler.schedules SET next_run_time = to_timestamp($1) WHERE {condition}", due
    )
    await cluster.sql.execute("VACUUM scheduler.schedules")
    if time.time() > due - 1.2:
        raise SystemExit("setting up overran the due time: the machine is too busy to measure")
    return due


async def sleep_until(instant):
    await asyncio.sleep(max(0.0, instant - time.time()))


async def wait_for(cluster, query, *args, every=0.5, limit=300):
    deadline = time.monotonic() + limit
    while not await cluster.sql.fetchval(query, *args):
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for: {query}")
        await asyncio.sleep(every)


async def replies_late(cluster, due, expected):
    """Seconds from `due` to each reply's commit, once it is sure that none is lost or doubled."""
    rows = await cluster.sql.fetch(
        """SELECT schedule_id, date_part('epoch', pg_xact_commit_timestamp(xmin))
           FROM runner.messages WHERE author = 2 AND schedule_id::text <> ''"""
    )
    if not len(rows) == len({row[0] for row in rows}) == expected:
        raise SystemExit(f"{expected} schedules were due, and {len(rows)} replies were posted")
    return [row[1] - due for row in rows]


def processes(cluster):
    return {replica.name: psutil.Process(replica.process.pid) for replica in cluster.replicas}


def cpu_seconds(process):
    """To the nanosecond, over all of its threads."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


async def cpu_meter(cluster):
    """Starts counting. The result gives CPU seconds since, by service and for PostgreSQL."""

    async def snapshot():
        rows = await cluster.sql.fetch(
            "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'smallhours-%'"
        )
        used = Counter(postgres=sum(cpu_seconds(psutil.Process(row[0])) for row in rows))
        for replica in cluster.replicas:
            used[replica.name] += cpu_seconds(psutil.Process(replica.process.pid))
        return used

    before = await snapshot()

    async def read():
        return {name: seconds - before[name] for name, seconds in (await snapshot()).items()}

    return read


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def peer(script, *args):
    """Runs a peer's script in an environment of its own, and gives its line of JSON."""
    uv = shutil.which("uv") or ROOT / ".tools/uv"
    process = await asyncio.create_subprocess_exec(
        *(uv, "run", "--quiet", "--no-project", "--python", sys.executable),
        *("--script", ROOT / "benchmarks/peers" / script, *map(str, args)),
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate()
    if process.returncode:
        raise SystemExit(f"{script} failed")
    return json.loads(output.splitlines()[-1])


async def clone(cluster, table, copies, where="true", **changed):
    """Copies one row many times. `changed` gives SQL for columns, over the copy's number `n`."""
    rows = await cluster.sql.fetch(
        """SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = $1::text::regclass
           AND attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = ''""",
        table,
    )
    columns = [row[0] for row in rows]
    await cluster.sql.execute(
        f"""INSERT INTO {table} ({", ".join(columns)})
            SELECT {", ".join(changed.get(column, column) for column in columns)}
            FROM (SELECT * FROM {table} WHERE {where} LIMIT 1) one, generate_series(1, $1) n""",
        copies,
    )


# An id from before this run, in the order of `n`.
OLD_ID = """(lpad(to_hex(floor(date_part('epoch', now()) - 86400)::int8 * 1000 + n), 12, '0')
             || '70008' || left(md5(n::text), 15))::uuid"""


async def store_idle_schedules(cluster, count):
    """Copies of a booked schedule, twenty to a user, due from tomorrow on."""
    await clone(
        cluster,
        "scheduler.schedules",
        count,
        id=f"{OLD_ID}::text",
        user_id=f"'idle-' || n / {PER_USER}",
        next_run_time="now() + interval '1 day' + n * interval '100 ms'",
    )


async def timed(call, repeats=200):
    """The median milliseconds of a call, once warm."""
    samples = []
    for _ in range(repeats + 10):
        began = time.perf_counter()
        await call()
        samples.append((time.perf_counter() - began) * 1000)
    return percentile(samples[10:], 0.5)
