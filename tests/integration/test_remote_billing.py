from aiohttp import web

from smallhours.runner.v1 import runs_pb2
from smallhours.stack.ports import free_port
from tests.harness import until
from tests.integration.peer import PRICE, STALL, STARTED, call, event, text, whole
from tests.runner.agent_setup import (
    CREDIT,
    approve,
    book,
    charges,
    chat,
    define,
    fire,
    start,
    succeeded,
)

SPEAKING = [STARTED, *text("So far")[:2], STALL]


async def purchased(api):
    balance = await api.GetBalance()
    return balance.purchased_micros, balance.purchased_held_micros


async def has_spoken(api, run):
    async for reply in api.WatchRun(id=run.id):
        if reply.event.HasField("text"):
            return


async def test_the_price_is_charged_once_however_often_the_run_parks(cluster, api, remote):
    write = whole(*call("write_file", path="a.md", content="x"))
    remote.script(whole(*call("list_files")), write, write, whole(*text("Done.")))
    run = await chat(api)
    assert await purchased(api) == (CREDIT - PRICE, 0)
    await cluster.stop("runner")
    await cluster.start("runner")
    run = succeeded(await approve(api, await approve(api, run)))
    assert [charge.purchased_micros for charge in await charges(api)] == [-PRICE]
    assert (run.cost_micros, len(remote.requests)) == (PRICE, 4)


async def test_an_error_costs_nothing_before_any_output_and_the_price_after(api, remote):
    error = event("RUN_ERROR", message="No.")
    for answer, cost in [
        (web.Response(status=500), 0),
        ([STARTED, event("STEP_STARTED", stepName="a"), error], 0),
        ([STARTED], 0),
        (whole(), 0),
        ([STARTED, *text("Half"), error], PRICE),
    ]:
        remote.script(answer)
        run = await chat(api)
        assert (run.state, run.cost_micros) == (runs_pb2.RUN_STATE_FAILED, cost)
    nobody = f"http://127.0.0.1:{free_port()}/"
    await define(api, credit=0, remote_url=nobody, price_micros=PRICE)
    run = await chat(api)
    assert (run.reason, "127.0.0.1" in run.detail) == ("REMOTE_UNREACHABLE", False)
    assert await purchased(api) == (CREDIT - PRICE, 0)


async def test_a_reply_or_a_question_that_was_not_streamed_costs_the_price(api, remote):
    asking = {"type": "interrupt", "interrupts": [{"id": "i", "reason": "input"}]}
    remote.script(whole(result="Done."), whole(outcome=asking))
    assert [(await chat(api)).cost_micros for _ in range(2)] == [PRICE, PRICE]


async def test_no_call_is_made_that_credit_budget_or_cost_limit_would_not_cover(cluster, api, peer):
    priced = {"credit": 0, "remote_url": peer.url, "price_micros": PRICE}
    await define(api, **priced)
    await api.AddCredit(pool="POOL_SUBSCRIPTION", amount_micros=CREDIT)
    assert (await fire(cluster, await book(api))).reason == "INSUFFICIENT_CREDIT"
    await api.AddCredit(pool="POOL_PURCHASED", amount_micros=CREDIT)
    budget = {"amount_micros": PRICE - 1, "period": "BUDGET_PERIOD_DAY"}
    assert (await fire(cluster, await book(api, budget=budget))).reason == "OVER_BUDGET"
    await define(api, **priced, limits={"cost_micros": PRICE - 1})
    assert (await chat(api)).reason == "COST_LIMIT"
    assert (peer.requests, await charges(api)) == ([], [])


async def test_a_free_agent_needs_no_credit(cluster, api, peer):
    await define(api, credit=0, remote_url=peer.url)
    peer.script(whole(*text("Done.")))
    assert succeeded(await fire(cluster, await book(api))).cost_micros == 0


async def test_cancelling_and_the_time_limit_close_the_connection(cluster, api, remote):
    remote.script(SPEAKING, [STARTED, STALL])
    run = await start(api)
    await has_spoken(api, run)
    assert await purchased(api) == (CREDIT, PRICE)
    await api.CancelRun(id=run.id)
    run = await cluster.ended(run.id)
    assert (run.state, run.cost_micros) == (runs_pb2.RUN_STATE_CANCELLED, PRICE)
    await until(lambda: not remote.open)

    await define(
        api, credit=0, remote_url=remote.url, price_micros=PRICE, limits={"time": {"seconds": 1}}
    )
    assert (await chat(api)).reason == "TIME_LIMIT"
    await until(lambda: not remote.open)
    assert await purchased(api) == (CREDIT - PRICE, 0)


async def test_a_killed_runners_call_is_neither_repeated_nor_charged(cluster, peer):
    await cluster.start("grants")
    runner = await cluster.spawn("runner", SMALLHOURS_RUN_LEASE="2s")
    api = cluster.api()
    await define(api, remote_url=peer.url, price_micros=PRICE)
    peer.script(SPEAKING)
    run = await start(api)
    await has_spoken(api, run)
    await runner.stop()
    await cluster.start("runner")
    assert (await cluster.ended(run.id)).state == runs_pb2.RUN_STATE_INTERRUPTED
    assert (len(peer.requests), await purchased(api)) == (1, (CREDIT, 0))
