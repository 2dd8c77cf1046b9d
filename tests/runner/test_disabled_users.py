from smallhours.runner.v1 import runs_pb2
from tests.harness import until
from tests.harness.model import call, stall
from tests.runner.agent_setup import audited, chat, define, start
from tests.runner.callers import shared_channel
from tests.runner.receiver import Receiver


async def test_disabling_ends_a_users_webhooks_and_runs_and_nobody_elses(model, cluster):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    leaver, stayer = cluster.api("user-1"), cluster.api("user-2")
    for api in (leaver, stayer):
        await define(api, "write_file")
    write = call("write_file", path="a.md", content="A")
    model.script(write, write, stall())
    parked, others = await chat(leaver), await chat(stayer)
    running = await start(leaver)
    await until(lambda: len(model.requests) == 3)
    await shared_channel(leaver, "user-1", "user-2")
    async with Receiver() as leavers, Receiver() as stayers:
        for api, receiver in ((leaver, leavers), (stayer, stayers)):
            await api.CreateWebhook(webhook={"url": receiver.url, "channel_id": "team"})
        await cluster.api(None).DisableUser(user_id="user-1")
        for run in (parked, running):
            assert (await cluster.ended(run.id)).reason == "USER_DISABLED"
        await stayer.PostMessage(channel_id="team", text="Not for user-1")
        await until(lambda: stayers.received)
    assert not leavers.received
    assert not (await leaver.ListWebhooks()).webhooks
    assert len(await audited(leaver, "webhook.delete")) == 1
    assert (await stayer.GetRun(id=others.id)).run.state == runs_pb2.RUN_STATE_PARKED


async def test_every_disabled_user_is_named_and_the_latest_are_named_again(cluster):
    await cluster.start("grants")
    await cluster.sql.execute(
        """INSERT INTO grants.disabled_users
           SELECT 'old-' || n, now() - interval '1 hour' FROM generate_series(1, 1500) n"""
    )
    await cluster.api(None).DisableUser(user_id="user-1")
    scheduler, after, pages = cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"]), None, []
    for _ in range(3):
        reply = await scheduler.FollowDisabledUsers(after=after)
        after = reply.resume_after
        pages.append(set(reply.user_ids))
    assert (len(pages[0] | pages[1]), pages[2]) == (1501, {"user-1"})
