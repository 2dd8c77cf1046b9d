"""Times every page on small and on large data: `python -m tests.console.timings`.

One run is real. The large history is copies of its rows, since 100,000 firings take years.
"""

import asyncio
import re
import statistics
import sys
import time

from tests.console.showcase import DIGEST, fire, scratch_cluster
from tests.console.visitors import Visitor
from tests.harness.model import Model, call, say
from tests.scheduler import steps

SCHEDULES, FIRINGS, REPEATS = 1000, 100_000, 30
# So many of the charges are dated today, so that spend is summed over a full month's worth.
_A_MONTH = 31 * 96
# The nth occurrence back, 15 minutes apart, and an id that sorts by it as real ones do.
_DUE = "now() - n * interval '15 minutes'"
_ID = f"""(lpad(to_hex((extract(epoch FROM {_DUE}) * 1000)::bigint), 12, '0')
           || '7' || left(md5($2 || n), 19))::uuid"""


async def copy_history(sql, firing, schedule, number):
    await sql.execute(
        f"""INSERT INTO scheduler.firings (schedule_id, id, user_id, due_time, outcome,
                                           start_time, end_time, cost_micros)
            SELECT $2, {_ID}, $4, {_DUE}, outcome, start_time, end_time, cost_micros
            FROM scheduler.firings, generate_series(1, $3) n
            WHERE schedule_id = $5 AND id = $1""",
        *(firing.id, schedule.id, number, schedule.user_id, firing.schedule_id),
    )
    await sql.execute(
        f"""INSERT INTO runner.runs
            SELECT copy.* FROM runner.runs r, generate_series(1, $3) n, jsonb_populate_record(
                r, jsonb_build_object('schedule_id', $2::text, 'id', {_ID}, 'user_id', $4::text)
            ) copy WHERE r.id = $1""",
        *(firing.id, schedule.id, number, schedule.user_id),
    )
    await sql.execute(
        f"""INSERT INTO runner.ledger OVERRIDING USER VALUE
            SELECT copy.* FROM (SELECT l FROM runner.ledger l WHERE run_id = $1 LIMIT 1) first,
                generate_series(1, $3) n, jsonb_populate_record(first.l, jsonb_build_object(
                    'schedule_id', $2::text, 'run_id', {_ID}, 'user_id', $4::text,
                    'create_time', now() - (n > {_A_MONTH})::int * n * interval '15 minutes'
                )) copy""",
        *(firing.id, schedule.id, number, schedule.user_id),
    )


async def measure(visitor, paths):
    medians = {}
    for name, path in paths.items():
        times = []
        for _ in range(REPEATS):
            started = time.perf_counter()
            async with visitor.http.get(path) as response:
                body = await response.read()
            times.append(time.perf_counter() - started)
            assert response.status == 200 and b"Part of this page is missing" not in body, path
        medians[name] = statistics.median(times) * 1000
    return medians


async def compare(cluster, model, visitor):
    api = cluster.api()
    agent = await steps.paid_agent(api)
    busiest = await steps.book(api, agent_id=agent)
    model.script(call("write_file", path="digest.md", content=DIGEST), say(DIGEST))
    firing = await fire(api, busiest)
    paths = {
        "Routines": "/",
        "Everyone": "/everyone",
        "A routine": f"/routines/{busiest.id}",
        "A run": f"/runs/{firing.id}",
        "A report": f"/runs/{firing.id}/file?path=digest.md",
        "Agents": "/agents",
        "An agent": f"/agents/{agent}",
    }
    small = await measure(visitor, paths)

    await copy_history(cluster.sql, firing, busiest, FIRINGS)
    for number in range(1, SCHEDULES):
        owner = cluster.api(f"user-{number // 20 + 1}")
        await copy_history(cluster.sql, firing, await steps.book(owner, agent_id=agent), 20)
    await cluster.sql.execute("VACUUM ANALYZE")
    large = await measure(visitor, paths)
    print(
        f"| page | 1 schedule, 1 firing | {SCHEDULES:,} schedules, one with {FIRINGS:,} firings |"
    )
    print("|---|--:|--:|")
    for name in paths:
        print(f"| {name} | {small[name]:.0f} ms | {large[name]:.0f} ms |")


async def main():
    async with scratch_cluster() as cluster, Model() as model:
        cluster.env |= model.env | {"SMALLHOURS_FIRING_RETENTION": "forever"}
        await cluster.spawn()
        env = cluster.env | {"SMALLHOURS_HOME": str(cluster.folder / "home")}
        command = sys.executable, "-m", "smallhours", "console", "--port", "0"
        console = await asyncio.create_subprocess_exec(
            *command, env=env, stdout=asyncio.subprocess.PIPE
        )
        try:
            url = re.search(r"http\S+", (await console.stdout.readline()).decode())[0]
            async with Visitor(url) as visitor:
                await visitor.sign_in(cluster.admin_key, "user-1")
                await compare(cluster, model, visitor)
        finally:
            console.terminate()
            await console.wait()


if __name__ == "__main__":
    asyncio.run(main())
