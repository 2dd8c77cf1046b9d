"""An outage costs no more than it must."""

import asyncio
import contextlib
import gc
import signal
from urllib.parse import urlsplit

from grpc_health.v1 import health_pb2, health_pb2_grpc

from smallhours.runner.v1 import runs_pb2
from smallhours.service import db, ids, listener, peers
from tests.chaos.links import Link
from tests.harness import until
from tests.harness.model import COST, call, say, stall
from tests.runner.agent_setup import at_rest, define, start, succeeded
from tests.runs.conftest import Sweep

BLOCKED = """FROM pg_locks WHERE relation = $1::text::regclass AND NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
CUT = f"SELECT count(pg_terminate_backend(pid)) {BLOCKED}"


@contextlib.asynccontextmanager
async def linked_runner(cluster):
    """A runner that reaches the database through the link that this gives."""
    url = cluster.env["SMALLHOURS_DATABASE_URL"]
    async with Link(urlsplit(url).port, 0) as link:
        through = url.replace(f":{urlsplit(url).port}/", f":{link.port}/")
        runner = await cluster.start("runner", SMALLHOURS_DATABASE_URL=through)
        yield link, runner
        await runner.stop()


async def test_a_run_outlasts_a_lost_connection_at_each_of_its_steps(model, api, cluster):
    await define(api, "write_file")
    write = call("write_file", path="a.md", content="A")
    model.respond = lambda request: say("Done.") if request.results else write
    for table in ("runner.tools", "runner.prices", "runner.holds", "runner.audit", "runner.files"):
        async with cluster.sql.acquire() as conn, conn.transaction():
            await conn.execute(f"LOCK {table}")
            run = await start(api, auto=True)
            await until(lambda table=table: cluster.sql.fetchval(CUT, table))
        assert succeeded(await at_rest(api, run)).cost_micros == 2 * COST


async def test_the_first_runner_back_from_a_shared_outage_spares_the_others_runs(model, cluster):
    cluster.env["SMALLHOURS_RUN_LEASE"] = "8s"
    await cluster.start("grants")
    async with linked_runner(cluster) as (holders_link, _):
        await define(api := cluster.api())
        model.script(reply := stall("Done."))
        run = await start(api)
        await until(lambda: model.requests)
        async with linked_runner(cluster) as (others_link, other):
            with holders_link.cut():
                with others_link.cut():
                    await cluster.sql.execute("UPDATE runner.runs SET lease_until = now() + '5s'")
                    lapsed = "SELECT lease_until < now() FROM runner.runs"
                    await until(lambda: cluster.sql.fetchval(lapsed))
                [rescue] = [loop for loop in other.service._loops if loop.name == "rescue"]
                await rescue.step()
            reply.then.set()
            assert (await cluster.ended(run.id)).state == runs_pb2.RUN_STATE_SUCCEEDED


async def test_a_silent_database_is_noticed_and_left_without_each_querys_timeout(
    cluster, monkeypatch, caplog
):
    monkeypatch.setattr(db, "_WAIT", 3600)
    monkeypatch.setattr(db, "_SILENCE", 2)
    await cluster.start("grants")
    async with linked_runner(cluster) as (link, runner):

        async def is_unready():
            return not await runner.is_healthy()

        await until(lambda: runner.service.db._listener)
        with link.stalled():
            await until(is_unready)
            link.strand()
        await until(runner.is_healthy)
        run = await cluster.ended(await Sweep(cluster).fire())
        assert run.state == runs_pb2.RUN_STATE_SUCCEEDED
        assert await runner.is_healthy("liveness")
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_callers_move_on_to_a_new_replica_and_keep_their_streams(cluster, monkeypatch):
    monkeypatch.setattr(listener, "_CONNECTION_AGE_MS", 300)
    await cluster.start("grants")
    old, new = await cluster.start("runner"), await cluster.start("runner")
    await new.service._health.set("new", health_pb2.HealthCheckResponse.SERVING)
    old_port, new_port = (listener.host_and_port(each.address)[1] for each in (old, new))
    async with Link(old_port, 0) as link, peers.dial(f"127.0.0.1:{link.port}", {}) as channel:
        api = cluster.api().on("runner", channel)
        await api.PostMessage(text="Before")
        async with contextlib.aclosing(api.WatchMessages()) as stream:
            await anext(stream)
            link.to_port = new_port

            async def reaches_the_new_one():
                request = health_pb2.HealthCheckRequest(service="new")
                code = await health_pb2_grpc.HealthStub(channel).Check(request).code()
                assert code.name in ("OK", "NOT_FOUND")
                return code.name == "OK"

            await until(reaches_the_new_one)
            await api.PostMessage(text="After")
            assert "After" in str(await anext(stream))


async def test_a_frozen_replica_is_dropped_before_a_call_to_it_times_out(cluster):
    frozen, sound = await cluster.spawn("grants"), await cluster.start("grants")
    async with peers.dial(f"ipv4:{frozen.address},{sound.address}", cluster.env) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check

        async def status():
            call = check(health_pb2.HealthCheckRequest(), **peers.options())
            return (await call.code()).name

        for _ in range(20):
            assert await status() == "OK"
        frozen.process.send_signal(signal.SIGSTOP)
        statuses = [await status() for _ in range(10)]
    assert [status for status in statuses if status != "OK"] == ["UNAVAILABLE"]


async def test_a_replica_that_has_lost_its_database_fails_no_call_of_another_service(cluster):
    await cluster.start("grants")
    sound = await cluster.start("runner")
    async with (
        linked_runner(cluster) as (link, ailing),
        peers.dial(f"ipv4:{ailing.address},{sound.address}", cluster.env) as channel,
    ):
        scheduler = cluster.api("", cluster.env["WORKER_SHARED_SECRET"]).on("runner", channel)
        run_ids = [ids.new_id()]
        # The first calls leave time to connect to both.
        for state in (contextlib.nullcontext(), link.cut()):
            with state:
                for _ in range(20):
                    reply = await scheduler.CollectOutcomes(run_ids=run_ids)
                    assert reply.unknown_run_ids == run_ids


async def test_an_outage_is_no_error_when_the_handoffs_caller_has_hung_up(cluster, caplog):
    await cluster.start("grants", "runner")
    sweep = Sweep(cluster)
    _, handoff = await sweep.firing()
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("LOCK runner.members")
        before = asyncio.all_tasks()
        calling = asyncio.create_task(sweep.runner.HandOff(handoffs=[handoff]))
        await until(lambda: cluster.sql.fetchval(f"SELECT count(*) {BLOCKED}", "runner.members"))
        calling.cancel()

        def going():
            return [task.get_coro().__name__ for task in asyncio.all_tasks() - before]

        await until(lambda: "_handle_unary_unary_rpc" not in going())
        await cluster.sql.fetchval(CUT, "runner.members")
        await until(lambda: "_decide" not in going())
    gc.collect()
    assert "never retrieved" not in caplog.text
