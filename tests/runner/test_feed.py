import asyncio
import os
from collections import Counter

import pytest

from smallhours import errors
from smallhours.runner.v1.channels_pb2 import AUTHOR_AGENT
from smallhours_runner.channels import messages
from smallhours_runner.channels.messages import NewMessage
from tests.harness import until
from tests.runner.callers import fire, shared_channel, with_key

FIRINGS = int(os.environ.get("FEED_TEST_FIRINGS", "400"))


@pytest.fixture
async def db(cluster):
    return (await cluster.start("grants", "runner")).service.db


async def test_the_feed_has_a_runs_charge_message_and_outcome_in_order(model, api, cluster):
    await api.PutAgent(agent={"id": "helper"})
    await api.AddCredit(pool="POOL_PURCHASED", amount_micros=1_000_000)
    _, run = await fire(api, "helper")
    feed = await (await with_key(cluster, "ROLE_SERVICE")).ListFeed()
    charge, message, outcome = feed.entries
    assert [entry.cursor for entry in feed.entries] == [1, 2, feed.next_cursor]
    assert (charge.charge.run_id, message.message.run_id, outcome.run) == (run.id, run.id, run)


async def test_an_entry_that_commits_late_is_not_missed(cluster, db):
    api = cluster.api()
    await shared_channel(api, "user-1")
    async with db.transaction() as conn:
        await messages.post(db, conn, [NewMessage("team", AUTHOR_AGENT, "Began first")])
        await api.PostMessage(text="Committed first")
        early = await api.ListFeed()
    late = await api.ListFeed(after_cursor=early.next_cursor)
    seen = [(entry.cursor, entry.message.text) for entry in (*early.entries, *late.entries)]
    assert seen == [(1, "Committed first"), (2, "Began first")]
    caught_up = await api.ListFeed(after_cursor=2)
    assert (list(caught_up.entries), caught_up.next_cursor) == ([], 2)


async def test_pages_cross_batches_skip_what_was_deleted_and_fit_a_reply(cluster, db):
    api = cluster.api()
    for channel_id, text in (("a", "Short"), ("gone", "Short"), ("b", "語" * 100_000)):
        await shared_channel(api, "user-1", channel_id=channel_id)
        async with db.transaction() as conn:
            await messages.post(db, conn, [NewMessage(channel_id, AUTHOR_AGENT, text)] * 20)
    await api.DeleteChannel(id="gone")
    await shared_channel(api, "user-1", channel_id="gone")
    await api.PostMessage(channel_id="gone", text="Again")
    for size in (3, 1000):
        cursors, after = [], 0
        while (page := await api.ListFeed(after_cursor=after, page_size=size)).entries:
            cursors += [entry.cursor for entry in page.entries]
            after = page.next_cursor
        assert cursors == [*range(1, 21), *range(41, 62)]


async def test_a_cursor_that_the_feed_cannot_honour_is_refused(cluster, db):
    api = cluster.api()
    for text in ("One", "Two", "Three"):
        await api.PostMessage(text=text)
    with pytest.raises(errors.OutOfRange, match="ends at cursor 3"):
        await api.ListFeed(after_cursor=4)
    await cluster.sql.execute(
        "UPDATE runner.journal SET create_time = now() - interval '31 days' WHERE last_cursor < 3"
    )
    await cluster.start("runner")
    await until(lambda: cluster.sql.fetchval("SELECT count(*) = 1 FROM runner.journal"))
    with pytest.raises(errors.OutOfRange, match="up to cursor 2"):
        await api.ListFeed(after_cursor=1)
    for after in (0, 2):
        assert [entry.cursor for entry in (await api.ListFeed(after_cursor=after)).entries] == [3]
    assert len((await api.ListMessages()).messages) == 3


async def test_a_reader_that_is_killed_and_resumed_sees_each_message_once(cluster):
    """Each runner has a sweep of its own, so the two commit side by side."""
    await cluster.start("grants")
    runners = [await cluster.start("runner") for _ in range(2)]
    for runner in runners:
        await cluster.start("scheduler", SERVER_INTERNAL_URL=runner.address)
    seen, progress = [], asyncio.Event()

    async def read(runner):
        reader = cluster.api(None).on("runner", runner.channel)
        async for reply in reader.WatchFeed(after_cursor=seen[-1].cursor if seen else 0):
            for entry in reply.entries:
                seen.append(entry)
                if len(seen) % 97 == 0 or len(seen) == 2 * FIRINGS:
                    progress.set()
                    await asyncio.Future()  # killed here, with the rest of the reply unread

    async def read_with_deaths():
        deaths = 0
        while len(seen) < 2 * FIRINGS:
            reader = asyncio.create_task(read(runners[deaths % 2]))
            await progress.wait()
            progress.clear()
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)
            deaths += 1

    async def book(user):
        schedules = [
            {"name": f"n{n}", "agent_id": "reminder", "prompt": f"{user} {n}", "when": "in:1s"}
            for n in range(20)
        ]
        await cluster.api(f"user-{user}").ApplySchedules(set_name="herd", schedules=schedules)

    reading = asyncio.create_task(read_with_deaths())
    for first in range(0, FIRINGS // 20, 5):
        await asyncio.gather(*(book(user) for user in range(first, first + 5)))
    await asyncio.wait_for(reading, 100)
    assert [entry.cursor for entry in seen] == list(range(1, 2 * FIRINGS + 1))
    assert Counter(entry.message.text for entry in seen if entry.HasField("message")) == {
        f"{user} {n}": 1 for user in range(FIRINGS // 20) for n in range(20)
    }
    assert len({entry.run.id for entry in seen if entry.HasField("run")}) == FIRINGS
    assert not (await cluster.api().ListFeed(after_cursor=seen[-1].cursor)).entries
