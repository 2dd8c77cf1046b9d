import aiohttp
import pytest

from tests.harness import until
from tests.integration.peer import PRICE
from tests.integration.servers import serving
from tests.runner.agent_setup import (
    approve,
    at_rest,
    charges,
    chat,
    define,
    events,
    schedules,
    succeeded,
    texts,
)
from tests.scheduler.steps import make_due

TOKEN = "a-secret-for-the-remote-agent"


@pytest.fixture(scope="module")
async def others():
    async with serving("tests/integration/other_agents.py") as url:
        yield url


async def test_a_langgraph_agent_books_through_an_approval_and_is_run_verified_and_billed(
    cluster, api
):
    grants = {"SMALLHOURS_GRANTS_ADDR": cluster.address("grants")}
    async with serving("examples/langgraph_agent.py", AGENT_TOKEN=TOKEN, **grants) as url:
        agent = {"remote_url": url, "price_micros": PRICE}
        await define(api, "create_schedule", **agent)
        await api.AddCredit(pool="POOL_SUBSCRIPTION", amount_micros=10 * PRICE)
        assert (await chat(api)).reason == "REMOTE_REFUSED"
        agent |= {"id": "helper", "tools": ["create_schedule"]}
        await api.PutAgent(agent=agent, remote_token=TOKEN)

        ask = "Every weekday, tell me what is open."
        assert (await approve(api, await chat(api, ask), approve=False)).reply == "Not booked."
        run = await chat(api, ask)
        assert run.pending_calls[0].booking.prompt == "tell me what is open."
        assert await schedules(api) == []
        assert succeeded(await approve(api, run)).reply == "Booked."

        [schedule] = await schedules(api)
        await make_due(cluster, schedule)

        async def started():
            return (await api.ListRuns(schedule_id=schedule.id)).runs

        fired = succeeded(await cluster.ended((await until(started))[0].id))
        assert (await texts(api))[-1] == "Order 1041 ships today."
        assert [c.tool for c in await events(api, fired, "tool_call")] == ["remote:open_orders"]
        paid = [(c.subscription_micros, c.purchased_micros) for c in await charges(api)]
        assert paid == [(-PRICE, 0), (-PRICE, 0), (0, -PRICE)]

        about = {"smallhours": {"unattended": True, "userId": "user-1", "runId": fired.id}}
        body = {"threadId": "t", "runId": "r", "messages": [], "forwardedProps": about}
        headers = {"X-Smallhours-Token": TOKEN, "Authorization": "Bearer shg_not.genuine"}
        async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
            assert reply.status == 401


async def test_a_pydantic_ai_agent_asks_for_its_own_tool_and_for_ours(api, others):
    await define(api, "write_file", remote_url=f"{others}pydantic")
    run = await chat(api)
    assert [call.tool for call in run.pending_calls] == ["remote:refund"]
    run = await approve(api, run)
    assert [call.tool for call in run.pending_calls] == ["write_file"]
    assert succeeded(await approve(api, run)).reply == "Refunded 7. Be brief."
    assert (await api.GetFile(path="note.md")).content == b"Refunded order 7."

    run = await approve(api, await chat(api), approve=False, note="Too late.")
    assert (await approve(api, run)).reply == "Too late. Be brief."


async def test_a_langgraph_interrupt_is_answered_and_never_taken_for_success(api, others):
    await define(api, "write_file", remote_url=f"{others}langgraph")
    run = await chat(api, auto=True)
    [question] = run.pending_calls
    assert question.summary == "The agent asks: Which order?"
    await api.SubmitToolResult(run_id=run.id, call_id=question.call_id, content="12")
    assert succeeded(await at_rest(api, run)).reply == "Noted."
    assert (await api.GetFile(path="note.md")).content == b"Refunded order 12."

    await define(api, "write_file", remote_url=f"{others}langgraph-default")
    assert "emit_interrupt_outcome=True" in (await chat(api)).detail
