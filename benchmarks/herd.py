"""The nine o'clock herd: many `reminder` schedules due at one instant, to the message's commit."""

from benchmarks import bench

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
