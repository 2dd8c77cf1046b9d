import asyncio
import json
import socket

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from smallhours import errors
from smallhours.service import lifecycle
from smallhours.settings import SettingError
from smallhours.stack import postgres
from smallhours.stack.environment import SECRET_HOLDERS
from smallhours.stack.ports import free_port
from tests.harness import Cluster, until
from tests.harness.cluster import app


async def is_down(replica, check=""):
    return not await replica.is_healthy(check)


@pytest.mark.parametrize(
    ("service", "secret"),
    [(name, secret) for secret, holders in SECRET_HOLDERS.items() for name in sorted(holders)],
)
async def test_a_missing_or_short_secret_stops_the_service_by_name(cluster, service, secret):
    for value in ("", "too-short", f"{cluster.env[secret]},too-short"):
        with pytest.raises(SettingError, match=secret) as refusal:
            await cluster.start(service, **{secret: value})
        assert "too-short" not in str(refusal.value)
        assert cluster.env[secret] not in str(refusal.value)
        await cluster.stop(service)


async def test_a_process_with_a_bad_setting_exits_with_one_line(cluster):
    url = cluster.env["SMALLHOURS_DATABASE_URL"].replace("@", "wrong-password@")
    for name, value in (("SMALLHOURS_GRANT_KEYS", ""), ("SMALLHOURS_DATABASE_URL", url)):
        process = await cluster.command("grants", "serve", env={name: value})
        [line] = (await process.communicate())[1].decode().splitlines()
        assert process.returncode == 1
        assert name in line
        assert "wrong-password" not in line


async def test_a_taken_port_is_named(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(SettingError, match=f"{address}: the port is taken"):
            await cluster.start("grants", SMALLHOURS_LISTEN=address)


async def test_one_off_commands_run_in_the_environment_of_a_live_service(cluster):
    cluster.env["SMALLHOURS_METRICS_ADDR"] = f"127.0.0.1:{free_port()}"
    await cluster.spawn("grants")
    await cluster.start("runner", SMALLHOURS_METRICS_ADDR="")
    for command in ("grants admin-key", "runner migrate", "scheduler sweep --once"):
        process = await cluster.command(*command.split())
        _, said = await process.communicate()
        assert process.returncode == 0, said


async def test_readiness_follows_a_database_that_comes_late_and_crashes(tmp_path):
    folder = tmp_path / "postgres"
    url = await asyncio.to_thread(postgres.start, folder)
    try:
        async with Cluster(url, tmp_path) as cluster:
            await asyncio.to_thread(postgres.stop, folder)
            starting = asyncio.create_task(cluster.start("grants"))
            [replica] = await until(lambda: cluster.replicas)
            await until(lambda: replica.is_healthy("liveness"))
            assert await is_down(replica)
            with pytest.raises(errors.Unavailable, match="waiting for its database"):
                await cluster.api().ListKeys()

            await asyncio.to_thread(postgres.start, folder)
            await starting
            assert await replica.is_healthy()

            await asyncio.to_thread(postgres.stop, folder, immediate=True)
            with pytest.raises(errors.Unavailable, match="database"):
                await cluster.api().ListKeys()
            await until(lambda: is_down(replica))
            assert await replica.is_healthy("liveness")

            await asyncio.to_thread(postgres.start, folder)
            await until(replica.is_healthy)
            assert (await cluster.api("").ListKeys()).keys
    finally:
        postgres.stop(folder, immediate=True)


async def test_a_broken_loop_takes_health_down_until_it_recovers(start_probe):
    faults = [KeyError("a bug")]

    async def step():
        if faults:
            raise faults[0]

    probe = await start_probe(lambda service: service.repeat("step", step, 60))
    await until(lambda: is_down(probe, "liveness"))
    assert await is_down(probe)
    # Waiting for another service is no reason to be restarted.
    faults[0] = errors.Unavailable("AWAY", "Another service is away.")
    await until(probe.is_healthy)


async def test_a_loop_that_dies_takes_health_down(start_probe):
    async def step():
        cancelled = asyncio.get_running_loop().create_future()
        cancelled.cancel()
        await cancelled

    probe = await start_probe(lambda service: service.repeat("step", step, 60))
    await until(lambda: is_down(probe, "liveness"), timeout=20)


async def test_draining_finishes_work_in_hand_and_sends_watchers_away(cluster, start_probe):
    release, began, finished = asyncio.Event(), [], []

    async def work():
        began.append(1)
        await release.wait()
        finished.append(1)
        return 0

    await cluster.start("grants")
    probe = await start_probe(lambda s: s.repeat("claim", work, 60), SMALLHOURS_DRAIN_TIME="60s")
    probe.work = work
    stream = cluster.api().WatchRun()
    await anext(stream)
    call = asyncio.create_task(cluster.api().GetRun())
    await until(lambda: len(began) == 2)

    stopping = asyncio.create_task(probe.exits.aclose())
    await until(lambda: is_down(probe))
    assert await probe.is_healthy("liveness")
    release.set()
    await stopping

    assert (await call).run.user_id == "user-1"
    assert len(began) == len(finished) == 2
    with pytest.raises(errors.Unavailable, match="Resume the stream"):
        await anext(stream)


async def test_a_step_that_never_ends_cannot_outlast_the_drain(start_probe):
    began = asyncio.Event()

    async def stuck():
        began.set()
        await asyncio.Event().wait()

    probe = await start_probe(lambda s: s.repeat("stuck", stuck, 60), SMALLHOURS_DRAIN_TIME="50ms")
    await began.wait()
    await asyncio.wait_for(probe.exits.aclose(), 30)


async def test_a_process_serves_metrics_logs_json_and_drains_on_sigterm(cluster):
    metrics = f"127.0.0.1:{free_port()}"
    replica = await cluster.spawn("grants", SMALLHOURS_METRICS_ADDR=metrics)
    await cluster.api().ListKeys()
    with pytest.raises(errors.Unauthenticated):
        await cluster.api(token="").ListKeys()
    async with aiohttp.request("GET", f"http://{metrics}/metrics") as page:
        families = text_string_to_metric_families(await page.text())
    counts = {
        sample.labels["code"]: sample.value
        for family in families
        for sample in family.samples
        if sample.name == "smallhours_rpc_total" and sample.labels["method"] == "ListKeys"
    }
    assert counts == {"OK": 1, "UNAUTHENTICATED": 1, "INTERNAL": 0}

    replica.process.terminate()
    assert await replica.process.wait() == 0
    lines = [json.loads(line) for line in replica.log.read_text().splitlines()]
    assert [(line["service"], line["event"]) for line in lines] == [
        ("grants", "started"),
        ("grants", "draining"),
    ]


async def test_a_notification_wakes_another_replica_also_after_a_lost_connection(cluster):
    async def build(service):
        service.repeat("idle", lambda: asyncio.sleep(0), 60)

    listeners = "FROM pg_stat_activity WHERE datname = current_database() AND query ~ '^LISTEN'"
    running = lifecycle.running("grants", cluster.env, app("grants").MIGRATIONS, build)
    async with running as service:
        db = service.db
        with db.subscribe("topic", "a") as woken, db.subscribe("topic", "b") as other:
            # Connecting wakes everyone, since notifications may have been missed.
            await other.wait()
            for event in (woken, other):
                event.clear()
            await db.notify(cluster.sql, "topic", ["a"])
            await woken.wait()
            assert not other.is_set()
            assert await cluster.sql.fetchval(f"SELECT pg_terminate_backend(pid) {listeners}")
            await other.wait()
