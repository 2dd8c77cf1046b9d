"""A user who has used everything is erased, and a service is killed on the way."""

import pytest
from aiohttp import test_utils, web

from smallhours.runner.v1 import runs_pb2
from tests.harness import until
from tests.harness.api import SERVICES
from tests.integration.peer import PRICE, STALL, STARTED, call, event, result, text, whole
from tests.runner.agent_setup import (
    BOOKING,
    FILES,
    approve,
    book,
    chat,
    events,
    fire,
    start,
    succeeded,
)
from tests.runner.callers import shared_channel
from tests.runner.receiver import Receiver
from tests.runner.test_erasure import LEAVER, WORDS, dump, traces
from tests.security.outside import Outside

STAYER = "user-1"
SETTINGS = {"SMALLHOURS_FETCH_ALLOW": "127.0.0.1", "SMALLHOURS_RUN_LEASE": "3s"}
# A table that each service writes to late in an erasure. Holding its lock stops the service there.
LATE = {
    "scheduler": "scheduler.requests",
    "runner": "runner.ledger",
    "grants": "grants.erased_users",
}


def pages():
    async def page(request):
        return web.Response(text=f"<p>All about {request.path}.</p>" * 20, content_type="text/html")

    app = web.Application()
    app.router.add_get("/pages/{name}", page)
    return test_utils.TestServer(app)


async def use_everything(cluster, peer, site, receiver, user, words):
    api, admin, labels = cluster.api(user), cluster.api(None), {words: words}
    key = {"role": "ROLE_USER", "user_id": user, "name": words}
    await admin.CreateKey(key=key, request_id=words)
    own = cluster.api(None, (await api.CreateKey(key=key, request_id=f"{words}-2")).secret)
    await api.AddCredit(pool="POOL_PURCHASED", amount_micros=10**7, reason=words, request_id=words)
    await api.AdjustCredit(pool="POOL_PURCHASED", amount_micros=-5, reason=words, reference=words)
    await api.SetSubscription(amount_micros=PRICE, period=words)
    await own.PutConnectorToken(connector_id="crm", token=words)
    made = (await own.CreateChannel(name=words, request_id=words)).channel.id

    for place in ("", made, f"with-{len(words)}"):
        here, once = {"channel_id": place}, {"request_id": f"{words}{place}"}
        await own.CreateWebhook(webhook={"url": f"{receiver.url}/{words}", **here}, **once)
        await own.PostMessage(text=words, **here, **once)
        await own.PutFile(path=f"{words}.md", content=words.encode(), **here)
        watchlist = f"url,name\n{site.make_url(f'/pages/{words}')},{words}\n"
        await own.PutFile(path="watchlist.csv", content=watchlist.encode(), **here)
        watch = await book(own, agent_id="competitor-watch", prompt=words, labels=labels, **here)
        assert succeeded(await fire(cluster, watch)).files

    asking = whole(
        event("STATE_SNAPSHOT", snapshot=labels),
        *call(words, "own", about=words),
        result(words, "own"),
        *call("write_file", "c1", path=f"by-agent-{words}.md", content=words),
        *call("create_schedule", "c2", prompt=words, when="weekly", name=words),
        *call("read_channel", "c3"),
        *call(words, "c4"),
    )
    peer.script(asking, whole(*text(words)), asking, whole(*call("declare_failure", reason=words)))
    await approve(own, await chat(own, words, labels=labels, request_id=words, **here), note=words)
    assert (await chat(own, words, **here)).state == runs_pb2.RUN_STATE_PARKED
    failing = await book(own, name=f"{words}-2", prompt=words, labels=labels, **here)
    assert (await fire(cluster, failing)).detail == words
    await own.DeleteSchedule(id=failing.id)
    reminder = {"name": words, "agent_id": "reminder", "prompt": words, "when": "weekly"}
    await own.ApplySchedules(set_name=words, schedules=[reminder])
    await own.CreateSchedule(schedule=reminder | {"name": f"{words}-3"}, request_id=words)
    return own


async def belongings(api):
    channels = (await api.ListChannels()).channels
    here = [{"channel_id": channel.id} for channel in channels]
    return [
        await api.GetBalance(),
        await api.ListLedger(),
        (await api.ListSchedules()).schedules,
        await api.ListRuns(),
        await api.ListKeys(),
        await api.ListWebhooks(),
        await api.ListConnectors(),
        [[m for m in (await api.ListMessages(**h)).messages if m.user_id == STAYER] for h in here],
        [[f for f in (await api.ListFiles(**h)).files if f.path == "jam.md"] for h in here],
    ]


async def books(cluster, user):
    ledger = (
        "SELECT id, subscription_micros, purchased_micros FROM runner.ledger WHERE user_id = $1"
    )
    audit = " UNION ".join(
        f"SELECT '{name}', id, action, time FROM {name}.audit WHERE user_id = $1"
        for name in SERVICES
    )
    return [set(map(tuple, await cluster.sql.fetch(query, user))) for query in (ledger, audit)]


@pytest.mark.parametrize("killed", SERVICES)
async def test_an_erasure_finishes_by_itself_and_leaves_only_sums(
    cluster, database_url, peer, killed
):
    cluster.env |= SETTINGS
    victim = await cluster.spawn(killed)
    await cluster.start(*(name for name in SERVICES if name != killed))
    admin, stayer = cluster.api(None), cluster.api(STAYER)
    async with Receiver() as receiver, Outside() as outside:
        crm = {"id": "crm", "url": f"{outside.url}mcp", "auth": "CONNECTOR_AUTH_USER_TOKEN"}
        await admin.PutConnector(connector=crm)
        agent = {"id": "helper", "remote_url": peer.url, "price_micros": PRICE}
        await admin.PutAgent(agent=agent | {"tools": [*BOOKING, *FILES, "read_channel"]})
        await admin.CreateWebhook(webhook={"url": receiver.url, "whole_feed": True})
        async with pages() as site:
            for user, words in ((STAYER, "jam"), (LEAVER, WORDS)):
                await shared_channel(admin, LEAVER, STAYER, channel_id=f"with-{len(words)}")
                leaver = await use_everything(cluster, peer, site, receiver, user, words)
        peer.script(whole(*call("read_channel")), whole(*text("Read.")))
        reader = succeeded(await chat(stayer, channel_id=f"with-{len(WORDS)}"))
        assert WORDS in peer.requests[-1].results[0]["content"]
        [read] = await events(stayer, reader, "tool_result")
        assert read.content.startswith("Read the channel's messages 1 to ")
        peer.script([STARTED, STALL])
        await start(leaver, WORDS)
        await until(lambda: peer.open)
        await leaver.TriggerSchedule(id=(await book(leaver, agent_id="reminder", prompt=WORDS)).id)
        kept, (ledger, audit) = await belongings(stayer), await books(cluster, LEAVER)

        async with cluster.sql.acquire() as conn, conn.transaction():
            await conn.execute(f"LOCK {LATE[killed]} IN SHARE MODE")
            reply = await admin.EraseUser(user_id=LEAVER)
            waits = "SELECT count(*) FROM pg_locks WHERE relation = $1::regclass AND NOT granted"
            await until(lambda: cluster.sql.fetchval(waits, LATE[killed]))
            await victim.stop()
        assert traces(await dump(database_url))
        # A dead scheduler's lease on the erasure would take half a minute to run out.
        if killed == "scheduler":
            await cluster.sql.execute("UPDATE scheduler.erasures SET lease_time = now()")
        await cluster.start(killed)
        await until(lambda: cluster.sql.fetchval("SELECT user_id IS NULL FROM scheduler.erasures"))

    assert traces(await dump(database_url)) == []
    assert await belongings(stayer) == kept
    # Snapshots are compressed, so no search of the dump would find them.
    watched = await cluster.sql.fetch("SELECT DISTINCT channel_id FROM runner.memory_values")
    theirs = {channel.id for channel in (await stayer.ListChannels()).channels}
    assert {row[0] for row in watched} == theirs - {f"with-{len(WORDS)}"}
    ledger_now, audit_now = await books(cluster, reply.pseudonym)
    assert ledger_now == ledger
    assert audit_now > audit
    balance = await cluster.api(reply.pseudonym).GetBalance()
    assert balance.purchased_micros == sum(purchased for *_, purchased in ledger)
    assert balance.purchased_held_micros == 0
    again = await admin.EraseUser(user_id=LEAVER)
    assert (again.done, again.pseudonym) == (True, reply.pseudonym)
