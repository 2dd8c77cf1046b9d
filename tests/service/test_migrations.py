import asyncio

import asyncpg
import pytest

from smallhours.errors import Unavailable
from smallhours.service import lifecycle
from smallhours.service.migrate import BREAKING, SchemaTooNew
from tests.harness.waiting import until_blocked_by

FIRST = "CREATE TABLE probe.things (n int); INSERT INTO probe.things VALUES (1)"


@pytest.fixture
def start_release(cluster, tmp_path_factory):
    """Starts a release that ships these migrations, and gives what it finds in the table."""

    async def start(*migrations, **env):
        folder = tmp_path_factory.mktemp("release")
        for number, sql in enumerate(migrations, 1):
            (folder / f"{number:04}_step.sql").write_text(sql)
        async with lifecycle.running("probe", cluster.env | env, folder) as service:
            return [tuple(row) for row in await service.db.pool.fetch("TABLE probe.things")]

    return start


async def test_replicas_that_start_together_migrate_once(start_release):
    slow = "SELECT pg_sleep(0.1); UPDATE probe.things SET n = n + 1"
    assert await asyncio.gather(*(start_release(FIRST, slow) for _ in range(8))) == [[(2,)]] * 8


async def test_an_older_release_runs_on_a_newer_schema(start_release):
    second = "ALTER TABLE probe.things ADD m int DEFAULT 7"
    assert await start_release(FIRST) == [(1,)]
    for release in ([FIRST, second], [FIRST], [FIRST, second]):
        assert await start_release(*release) == [(1, 7)]


async def test_a_breaking_migration_stops_older_releases_by_name(start_release):
    second = f"{BREAKING}\nALTER TABLE probe.things RENAME n TO m"
    for _ in range(2):
        assert await start_release(FIRST, second) == [(1,)]
    with pytest.raises(SchemaTooNew, match="0002_step"):
        await start_release(FIRST)


async def test_a_failed_upgrade_leaves_nothing_half_done(start_release):
    await start_release(FIRST)
    with pytest.raises(asyncpg.DivisionByZeroError):
        await start_release(FIRST, "UPDATE probe.things SET n = 2", "SELECT 1 / 0")
    assert await start_release(FIRST) == [(1,)]


async def test_a_migration_that_waits_for_a_dump_lets_live_queries_through(cluster, start_release):
    await start_release(FIRST)
    async with cluster.sql.acquire() as dump, dump.transaction():
        await dump.execute("LOCK probe.things IN ACCESS SHARE MODE")
        upgrade = asyncio.create_task(start_release(FIRST, "ALTER TABLE probe.things ADD m int"))
        await until_blocked_by(dump, cluster.sql)
        assert await cluster.sql.fetchval("TABLE probe.things") == 1
    assert await upgrade == [(1, None)]


async def test_a_replica_keeps_serving_while_a_newer_one_adds_a_column(cluster):
    await cluster.start("grants")
    api = cluster.api().on("grants")
    await api.CreateKey(key={})
    before = await api.ListAuditEntries()
    await cluster.sql.execute("ALTER TABLE grants.audit ADD newer int")
    await cluster.sql.execute("ALTER TABLE grants.keys ADD newer int")
    assert await api.ListAuditEntries() == before
    assert (await api.CreateKey(key={})).secret


async def test_a_statement_made_stale_by_an_upgrade_is_worth_trying_again(cluster, probe):
    async def read_every_column():
        async with probe.db.transaction() as conn:
            await conn.fetch("SELECT * FROM probe.audit")

    probe.work = read_every_column
    for _ in range(5):
        await cluster.api().GetRun()
    await cluster.sql.execute("ALTER TABLE probe.audit ADD newer int")
    with pytest.raises(Unavailable):
        await cluster.api().GetRun()
    await cluster.api().GetRun()
