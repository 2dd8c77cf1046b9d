"""Booking rates, and reads with a thousand rows and with a million."""

import time
import uuid

from benchmarks import bench


async def creating(server_url, count=10_000):
    async with bench.stack(server_url, SMALLHOURS_MAX_ENABLED_PER_USER=str(count)) as cluster:
        creates = [cluster.api(f"user-{n}").CreateSchedule for n in range(count // bench.PER_USER)]
        began = time.perf_counter()
        await bench.gather(
            (
                creates[n % len(creates)](schedule=bench.schedule(n), request_id=uuid.uuid4().hex)
                for n in range(count)
            ),
            at_once=16,
        )
        singly = count / (time.perf_counter() - began)
        began = time.perf_counter()
        schedules = [bench.schedule(n) for n in range(count)]
        await cluster.api("tenant").ApplySchedules(set_name="bench", schedules=schedules)
        in_bulk = count / (time.perf_counter() - began)
        if await cluster.sql.fetchval("SELECT count(*) FROM scheduler.schedules") != 2 * count:
            raise SystemExit("some schedules were not stored")
        return {"creates_per_s": singly, "bulk_creates_per_s": in_bulk}


async def reading(server_url, rows):
    """Every row belongs to the one user, schedule and channel that is read: the worst case."""
    async with bench.stack(server_url) as cluster:
        api = cluster.api()
        mine = (await api.CreateSchedule(schedule=bench.schedule(0))).schedule
        await api.AddCredit(pool="POOL_PURCHASED", amount_micros=1)
        run_id = (await api.TriggerSchedule(id=mine.id)).firing.id
        await bench.wait_for(cluster, "SELECT count(*) FROM scheduler.firings WHERE outcome = 3")
        await bench.clone(cluster, "scheduler.schedules", rows, id=f"{bench.OLD_ID}::text")
        await bench.clone(cluster, "scheduler.firings", rows, id=f"{bench.OLD_ID}::text")
        await bench.clone(cluster, "runner.runs", rows, id=bench.OLD_ID)
        await bench.clone(cluster, "runner.messages", rows, sequence="n + 1")
        await bench.clone(cluster, "runner.ledger", rows, create_time="now() - n * interval '1s'")
        await bench.analyze(cluster)
        await cluster.sql.execute("CHECKPOINT")
        calls = {
            "GetSchedule": lambda: api.GetSchedule(id=mine.id),
            "ListSchedules": api.ListSchedules,
            "ListFirings": lambda: api.ListFirings(schedule_id=mine.id),
            "ListMessages": lambda: api.ListMessages(newest_first=True),
            "ListLedger": api.ListLedger,
            "GetRun": lambda: api.GetRun(id=run_id),
            "ListRuns": api.ListRuns,
        }
        return {f"{name}_ms": await bench.timed(call) for name, call in calls.items()}
