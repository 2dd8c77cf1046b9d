from datetime import timedelta

import pytest

from smallhours.settings import SettingError
from smallhours_runner.agents.watch import retention as snapshots
from tests.harness import until
from tests.harness.model import call, say
from tests.runner import agent_setup
from tests.scheduler import steps
from tests.watch.web import Site

AGES = ("FIRING", "RUN", "EVENT", "FEED", "SNAPSHOT")
KEPT = (
    *("runner.ledger", "runner.accounts", "runner.messages", "runner.files"),
    *("runner.memory_values", "runner.audit", "scheduler.audit", "grants.audit"),
)
PAGES = "SELECT count(*) FROM runner.memory_values WHERE key <> 'diary'"


@pytest.fixture
async def site(cluster):
    cluster.env["SMALLHOURS_FETCH_ALLOW"] = "127.0.0.1"
    async with Site() as site:
        site.pages = dict.fromkeys(("/a", "/b"), "<h2>Pro</h2><p>$10 a month</p>")
        yield site


async def watch(api, site, *paths):
    await api.PutFile(path="watchlist.csv", content="\n".join(map(site.url, paths)).encode())


async def test_the_shortest_retention_spares_money_messages_files_audit_and_baselines(
    model, site, cluster, api
):
    await agent_setup.define(api, "write_file")
    await watch(api, site, "/a")
    digest, watcher = (
        await agent_setup.book(api),
        await steps.book(api, agent_id="competitor-watch"),
    )
    model.script(call("write_file", path="a.md", content="A"), say("Old."), say("Last."))
    runs = [await agent_setup.fire(cluster, each) for each in (digest, digest, watcher)]
    await cluster.sql.execute("UPDATE runner.runs SET wait_until = now() - interval '1 day'")

    async def counts(*tables):
        return [await cluster.sql.fetchval(f"SELECT count(*) FROM {table}") for table in tables]

    async def expired():
        tables = "scheduler.firings", "runner.runs", "runner.events", "runner.journal"
        return await counts(*tables) == [2, 2, 0, 0]

    before = await counts(*KEPT)
    assert all(before) and not await expired()
    at_once = {f"SMALLHOURS_{name}_RETENTION": "0.0000001h" for name in AGES}
    await cluster.start("scheduler", "runner", **at_once)
    await until(expired)
    assert await counts(*KEPT) == before
    assert {run.id for run in (await api.ListRuns()).runs} == {run.id for run in runs[1:]}
    site.pages["/a"] = "<h2>Pro</h2><p>$12 a month</p>"
    reply = (await agent_setup.fire(cluster, watcher)).reply
    assert "$10" in reply and "$12" in reply


async def test_a_snapshot_goes_with_its_row_its_watchlist_or_its_channel(site, cluster):
    db = (await cluster.start("grants", "scheduler", "runner")).service.db
    api, month = cluster.api(), timedelta(days=30)

    async def pages_after_retention():
        while await snapshots.step(db, month):
            pass
        return await cluster.sql.fetchval(PAGES)

    async def let_a_month_pass():
        await cluster.sql.execute(
            "UPDATE runner.memories SET update_time = now() - $1::interval", month
        )

    schedule = await steps.book(api, agent_id="competitor-watch")
    for paths in (("/a", "/b"), ("/a",)):
        await watch(api, site, *paths)
        await agent_setup.fire(cluster, schedule)
        await let_a_month_pass()
        assert await pages_after_retention() == len(paths)

    await agent_setup.fire(cluster, schedule)
    await api.DeleteFile(path="watchlist.csv")
    assert await pages_after_retention() == 1
    await let_a_month_pass()
    assert await pages_after_retention() == 0
    paths = [file.path for file in (await api.ListFiles()).files]
    assert "reports/latest.md" in paths and len(paths) > 1

    await api.PutChannel(channel={"id": "rivals"})
    await api.SetMembers(channel_id="rivals", user_ids=["user-1"])
    await api.PutFile(channel_id="rivals", path="watchlist.csv", content=site.url("/b").encode())
    shared = await steps.book(api, agent_id="competitor-watch", channel_id="rivals")
    await agent_setup.fire(cluster, shared)
    assert await cluster.sql.fetchval(PAGES) == 1
    await api.DeleteChannel(id="rivals")
    assert await cluster.sql.fetchval(PAGES) == 0


@pytest.mark.parametrize("age", ["0", "0d", "90", "6m", "6m1d", "off"])
async def test_an_age_that_could_be_misread_stops_the_service(cluster, age):
    with pytest.raises(SettingError, match=r"MESSAGE_RETENTION is wrong.*such as 30d"):
        await cluster.start("runner", SMALLHOURS_MESSAGE_RETENTION=age)
