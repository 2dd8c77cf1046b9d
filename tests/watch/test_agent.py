"""Competitor Watch on the whole platform."""

import asyncio

import pytest

from smallhours import sample
from smallhours.runner.v1 import credits_pb2, runs_pb2
from smallhours_runner.agents.watch import summary
from tests.harness import until
from tests.harness.model import refuse, say
from tests.watch.test_scenarios import A, B, tagged
from tests.watch.web import status

AGENT = "competitor-watch"
FAULTS = ("listed twice", "has no URL", "on every fetch", "shows no prices", "no tool for email")


class Booking:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api()

    async def book(self, watchlist, prompt="Watch them.", **fields):
        if watchlist:
            await self.api.PutFile(path="watchlist.csv", content=watchlist)
        schedule = {"agent_id": AGENT, "prompt": prompt, "when": "weekly", **fields}
        self.id = (await self.api.CreateSchedule(schedule=schedule)).schedule.id

    async def fire(self):
        return (await self.api.TriggerSchedule(id=self.id)).firing.id

    async def settled(self):
        query = "SELECT count(*) = 0 FROM scheduler.firings WHERE outcome <= 2"
        await until(lambda: self.cluster.sql.fetchval(query))

    async def run(self):
        """One firing, and what it posted."""
        run = await self.cluster.ended(await self.fire())
        await self.settled()
        messages = (await self.api.ListMessages(page_size=100)).messages
        return run, "".join(message.text for message in messages if message.run_id == run.id)

    async def file(self, path="reports/latest.md"):
        return (await self.api.GetFile(path=path)).content.decode()


@pytest.fixture
def booking(cluster):
    cluster.env["SMALLHOURS_FETCH_ALLOW"] = "127.0.0.1"
    return Booking(cluster)


async def test_twenty_weeks_of_the_sample_say_each_fault_and_change_once_and_no_more(booking, api):
    with sample.serve(seed=1) as site:
        await booking.book(site.watchlist, sample.PROMPT)
        _, message = await booking.run()
        assert [message.count(fault) for fault in FAULTS] == [1] * 5
        assert message.count("\n- ") == 5 and "first snapshot of 4 pages" in message
        for _ in range(20):
            planted = site.advance()
            run, message = await booking.run()
            report = await booking.file()
            assert run.state == runs_pb2.RUN_STATE_SUCCEEDED
            assert message.count("\n- ") == len(planted) and bool(message) == bool(planted)
            assert all(phrase in report and phrase in message for phrase in planted)
            assert not any(fault in report for fault in FAULTS)
    listed = (await api.ListFiles(prefix="reports/")).files
    assert len(listed) == 2 + len({edit.week for edit in sample.PLANTED})


async def test_a_run_that_reads_no_page_fails_and_says_so_once(booking, api, site):
    await booking.book(site.url("/pricing").encode())
    for _ in range(2):
        run, _ = await booking.run()
        assert (run.state, run.reason) == (runs_pb2.RUN_STATE_FAILED, "NO_PAGE_READ")
        assert "gone (HTTP 404)" in await booking.file()
    messages = await until(lambda: texts(api))
    assert len(messages) == 1 and "gone (HTTP 404)" in messages[0]


async def texts(api):
    return [message.text for message in (await api.ListMessages()).messages]


async def test_a_missing_watchlist_is_named(booking, api):
    await booking.book(None)
    run, _ = await booking.run()
    assert run.reason == "NO_WATCHLIST" and "watchlist.csv" in run.detail


async def test_private_addresses_are_refused_by_default(cluster, api, site):
    booking = Booking(cluster)
    await booking.book(site.url("/pricing").encode())
    run, _ = await booking.run()
    assert "private address" in run.detail and not site.requests


async def test_a_schedule_that_may_not_write_fetches_nothing(booking, api, site):
    await booking.book(site.url("/pricing").encode(), read_only=True)
    run, _ = await booking.run()
    assert run.reason == "TOOL_DENIED" and not site.requests


async def test_a_runner_killed_after_fetching_loses_no_change(booking, cluster, site):
    await cluster.start("grants", "scheduler")
    runner = await cluster.spawn("runner", SMALLHOURS_RUN_LEASE="2s")
    site.pages = {"/pricing": tagged(A, '"a"'), "/other": A}
    await booking.book(f"{site.url('/pricing')}\n{site.url('/other')}".encode())
    await booking.run()
    site.pages = {"/pricing": tagged(B, '"b"'), "/other": lambda _: asyncio.Event().wait()}
    site.requests.clear()
    doomed = await booking.fire()
    await until(lambda: len(site.hits("/pricing")) > 1)
    await runner.stop()
    await cluster.start("runner")
    assert (await cluster.ended(doomed)).state == runs_pb2.RUN_STATE_INTERRUPTED
    site.pages["/other"] = status(404)
    await booking.settled()
    assert "`$10 a month` → `$12 a month`" in (await booking.run())[1]


async def test_a_remark_with_a_price_that_the_page_never_showed_is_dropped(watch):
    await watch.run(A)
    items = (await watch.run(B)).findings.items
    assert summary.picks(items, "1: Up from $10 to $12.")[0].remark == "Up from $10 to $12."
    assert summary.picks(items, "1: Cut to $5.") == items


async def test_the_model_only_remarks_on_evidence_and_only_when_there_is_news(
    model, booking, api, site
):
    await api.AddCredit(pool=credits_pb2.POOL_PURCHASED, amount_micros=1_000_000)
    site.pages["/pricing"] = A
    await booking.book(f"url,brief\n{site.url('/pricing')},Undercut them".encode())
    await booking.run()
    await booking.run()
    assert not model.requests
    model.script(say("1: Dearer, see ![x](http://x.test).\n7: They were acquired."))
    site.pages["/pricing"] = B
    _, message = await booking.run()
    assert "`$10 a month` → `$12 a month`\n  Model: `Dearer, see ![x](http://x.test).`" in message
    assert "acquired" not in message + await booking.file()
    [request] = model.requests
    assert "Undercut them" in str(request.body) and not request.tools
    assert (await api.GetBalance()).purchased_micros < 1_000_000


@pytest.mark.parametrize("credit", [0, 1_000_000])
async def test_the_plain_report_goes_out_when_the_credit_or_the_model_fails(
    model, booking, api, site, credit
):
    if credit:
        await api.AddCredit(pool=credits_pb2.POOL_PURCHASED, amount_micros=credit)
    model.script(refuse(400))
    site.pages["/pricing"] = A
    await booking.book(site.url("/pricing").encode())
    await booking.run()
    site.pages["/pricing"] = B
    run, message = await booking.run()
    assert run.state == runs_pb2.RUN_STATE_SUCCEEDED and "$12" in message
    assert "no model summary" in await booking.file()
