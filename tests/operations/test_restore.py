"""The backup and restore of docs/operations.md, into a second PostgreSQL."""

import asyncio
import contextlib
from datetime import UTC, datetime
from pathlib import Path

import asyncpg
import pytest

from smallhours import errors
from smallhours.runner.v1 import runs_pb2
from smallhours.scheduler.v1.schedule_pb2 import FIRING_OUTCOME_MISSED, FIRING_OUTCOME_SUCCEEDED
from smallhours.stack import postgres, postgres_programs
from tests.harness import Cluster, until
from tests.harness.databases import scratch_database
from tests.harness.model import COST, call
from tests.runner import agent_setup
from tests.runner.receiver import Receiver
from tests.scheduler import steps

SCRIPT = Path(__file__).parents[2] / "deploy/after-restore.sql"


async def run(program, *arguments):
    process = await asyncio.create_subprocess_exec(postgres_programs.find() / program, *arguments)
    assert await process.wait() == 0


@pytest.fixture(scope="module")
def new_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restored")
    yield postgres.start(folder, settings={"fsync": "off"})
    postgres.stop(folder, immediate=True)


async def back_up(cluster):
    url = cluster.env["SMALLHOURS_DATABASE_URL"]
    await run("pg_dump", "--format=custom", f"--file={cluster.folder}/backup", url)


@contextlib.asynccontextmanager
async def restored(lost, server_url):
    """The same secrets on the backup's data, with nothing running."""
    for name in ("scheduler", "runner", "grants"):
        await lost.stop(name)
    async with scratch_database(server_url) as url:
        options = "--no-owner", "--single-transaction", f"--dbname={url}"
        await run("pg_restore", *options, lost.folder / "backup")
        cluster = Cluster(url, lost.folder)
        cluster.env = lost.env | {"SMALLHOURS_DATABASE_URL": url}
        async with cluster:
            cluster.admin_key = lost.admin_key
            yield cluster


async def prevent_repeats(cluster):
    url, stopped = cluster.env["SMALLHOURS_DATABASE_URL"], datetime.now(UTC)
    await run("psql", url, "-v", f"stopped={stopped}", "-f", SCRIPT)


async def feed(api, after=0):
    page = await api.ListFeed(after_cursor=after)
    return [*page.entries, *await feed(api, page.next_cursor)] if page.entries else []


async def test_a_restored_deployment_fires_and_keeps_its_keys_money_and_feed(
    model, cluster, new_server
):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    api = cluster.api()
    await agent_setup.define(api)
    key = (await api.CreateKey(key={"name": "laptop", "role": "ROLE_USER"})).secret
    schedule = await agent_setup.book(api)
    await steps.fire(cluster, api, schedule)
    read = await feed(api)
    async with Receiver() as receiver:
        await api.CreateWebhook(webhook={"url": receiver.url})
        await back_up(cluster)
        await steps.fire(cluster, api, schedule)
        lost = await feed(api, read[-1].cursor)
        await until(lambda: receiver.received)

        async with restored(cluster, new_server) as new:
            await prevent_repeats(new)
            receiver.received.clear()
            await new.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
            api, user = new.api(), new.api(token=key)
            assert await feed(api) == read
            assert (await user.GetBalance()).purchased_micros == agent_setup.CREDIT - COST
            await api.ReleaseFiring()
            assert (await steps.fire(new, user, schedule)).outcome == FIRING_OUTCOME_SUCCEEDED
            assert (await user.GetBalance()).purchased_micros == agent_setup.CREDIT - 2 * COST
            await until(lambda: receiver.received)

            # A reader that had seen the lost entries misses none of the new ones.
            since = await feed(api, lost[-1].cursor)
            assert [entry.WhichOneof("kind") for entry in since] == ["charge", "message", "run"]
            assert since == await feed(api, read[-1].cursor)
            assert since[0].charge.id > lost[0].charge.id
            with pytest.raises(asyncpg.PostgresError):
                await new.sql.execute("DELETE FROM runner.ledger")


async def test_what_ran_after_the_backup_runs_again_unless_the_procedure_is_followed(
    model, cluster, api, new_server
):
    await agent_setup.define(api, "write_file")
    model.script(call("write_file", path="a.md", content="A"))
    parked = await agent_setup.chat(api)
    unclaimed = await steps.book(api, "in:1h", prompt="Later")
    claimed = await steps.book(api, prompt="Claimed")
    await cluster.stop("runner")
    await steps.make_due(cluster, claimed)
    await until(lambda: steps.firings(api, claimed))
    await api.HoldFiring(hold={"agent_id": "reminder"})
    await cluster.stop("scheduler")
    await cluster.sql.execute(
        """UPDATE scheduler.schedules SET anchor_time = anchor_time - interval '1 hour',
               resume_time = resume_time - interval '1 hour',
               next_run_time = next_run_time - interval '1 hour' WHERE id = $1""",
        unclaimed.id,
    )
    await back_up(cluster)

    async def outcomes(api):
        await api.ReleaseFiring(agent_id="reminder")
        return [(await steps.settled(api, each))[0].outcome for each in (unclaimed, claimed)]

    await cluster.start("runner", "scheduler")
    assert await outcomes(api) == [FIRING_OUTCOME_SUCCEEDED] * 2

    async with restored(cluster, new_server) as careless:
        await careless.start()
        assert await outcomes(careless.api()) == [FIRING_OUTCOME_SUCCEEDED] * 2
        assert (await careless.api().GetRun(id=parked.id)).run.pending_calls

    async with restored(cluster, new_server) as careful:
        await prevent_repeats(careful)
        await careful.start()
        api = careful.api()
        await api.ReleaseFiring(agent_id="reminder")
        with pytest.raises(errors.FailedPrecondition, match="hold"):
            await api.TriggerSchedule(id=claimed.id)
        await api.ReleaseFiring()
        assert await outcomes(api) == [FIRING_OUTCOME_MISSED] * 2
        assert (await careful.ended(parked.id)).state == runs_pb2.RUN_STATE_CANCELLED
        _prompt, notice = await steps.texts(careful, api)
        assert notice.startswith('The schedule "Later"')
        assert "may have run" in notice
