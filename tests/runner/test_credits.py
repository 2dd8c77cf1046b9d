import asyncio
from datetime import UTC, datetime
from unittest.mock import AsyncMock

import asyncpg
import pytest

from smallhours import errors
from smallhours.runner.v1 import credits_pb2 as pb
from smallhours.runner.v1 import runs_pb2
from smallhours_runner.credits import accounts, holds
from tests.harness import until
from tests.harness.model import COST, USAGE, refuse, say, stall
from tests.runner.callers import all_pages, fire, with_key

SUBSCRIPTION, PURCHASED = pb.POOL_SUBSCRIPTION, pb.POOL_PURCHASED
DOLLAR = 1_000_000


@pytest.fixture
async def api(model, api, cluster):
    """With the agent `helper`. Afterwards, every ledger must equal its balances."""
    await api.PutAgent(agent={"id": "helper"})
    yield api
    assert not await cluster.sql.fetch(
        """SELECT user_id, sum(subscription_micros), sum(purchased_micros)
           FROM runner.ledger GROUP BY 1
           EXCEPT SELECT user_id, subscription_micros, purchased_micros FROM runner.accounts"""
    )


async def balances(api):
    balance = await api.GetBalance()
    return balance.subscription_micros, balance.purchased_micros


async def held(api):
    balance = await api.GetBalance()
    return balance.subscription_held_micros + balance.purchased_held_micros


async def start(api, **fields):
    return (await api.StartRun(agent_id="helper", prompt="Hi", **fields)).run.id


async def start_stalled(api, model):
    """A run in the middle of its model call, and the event that lets it finish."""
    model.script(reply := stall("Hello."))
    calls, run_id = len(model.requests), await start(api)
    await until(lambda: len(model.requests) > calls)
    return run_id, reply.then


async def test_a_repeat_is_booked_once_and_a_reused_reference_is_refused(api):
    add = {"pool": PURCHASED, "amount_micros": 500, "request_id": "order-1"}
    adjust = {"pool": PURCHASED, "amount_micros": -200, "reason": "Refund", "reference": "order-1"}
    period = {"amount_micros": 900, "period": "2027-03"}
    calls = [(api.AddCredit, add), (api.AdjustCredit, adjust), (api.SetSubscription, period)]
    for call, request in calls:
        replies = await asyncio.gather(*(call(**request) for _ in range(5)))
        assert len({reply.entry.id for reply in replies}) == 1
        with pytest.raises(errors.AlreadyExists):
            await call(**request | {"amount_micros": 1})
    assert await balances(api) == (900, 300)
    await api.SetSubscription(amount_micros=400, period="2027-04")
    await api.SetSubscription(**period)
    assert await balances(api) == (400, 300)
    assert (
        len((await api.on("runner").ListAuditEntries(filter={"action": "credit.add"})).entries) == 1
    )


async def test_a_chargeback_and_a_new_period_leave_what_is_held(api, cluster, model):
    await api.AddCredit(pool=SUBSCRIPTION, amount_micros=1000)
    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR)
    run_id, finish = await start_stalled(api, model)
    hold = await held(api)
    chargeback = {"pool": PURCHASED, "amount_micros": -DOLLAR, "reason": "Fraud", "reference": "c"}
    with pytest.raises(errors.FailedPrecondition, match="allow_partial"):
        await api.AdjustCredit(**chargeback)
    await api.AdjustCredit(**chargeback, allow_partial=True)
    await api.SetSubscription(amount_micros=0, period="2027-03")
    assert await balances(api) == (1000, hold - 1000)
    finish.set()
    assert (await cluster.ended(run_id)).cost_micros == COST
    assert (await balances(api), await held(api)) == ((1000 - COST, hold - 1000), 0)


async def test_a_charge_spends_subscription_first_and_keeps_what_defends_it(api, cluster):
    await api.AddCredit(pool=SUBSCRIPTION, amount_micros=100)
    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR)
    run = await cluster.ended(await start(api, labels={"team": "red"}))
    [charge] = (await api.ListLedger(filter={"run_id": run.id})).entries
    assert (charge.subscription_micros, charge.purchased_micros) == (-100, 100 - COST)
    assert (charge.usage.input_tokens, charge.usage.output_tokens) == USAGE
    assert (charge.price.model, charge.price.output_micros) == ("openai:scripted", 2 * DOLLAR)
    assert (charge.agent_id, dict(charge.labels)) == ("helper", {"team": "red"})


async def test_purchased_only_credentials_never_touch_the_subscription(api, cluster, model):
    await api.AddCredit(pool=SUBSCRIPTION, amount_micros=DOLLAR)
    await api.AddCredit(pool=PURCHASED, amount_micros=1)
    limited = await with_key(cluster, "ROLE_USER", "user-1", purchased_credits_only=True)
    for run in (await cluster.ended(await start(limited)), (await fire(api, "helper"))[1]):
        assert run.reason == "INSUFFICIENT_CREDIT"
        assert "Subscription credit does not count" in run.detail
    assert not model.requests
    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR - 1)
    await fire(api, "helper")
    assert await balances(api) == (DOLLAR, DOLLAR - COST)


async def test_a_charge_is_never_more_than_its_hold_and_an_error_costs_nothing(api, cluster, model):
    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR)
    model.script(refuse(400))
    assert (await cluster.ended(await start(api))).cost_micros == 0
    model.script(reply := say("Hello.", usage=(10**9, 20), then=asyncio.Event()))
    run_id = await start(api)
    hold = await until(lambda: held(api))
    reply.then.set()
    assert (await cluster.ended(run_id)).cost_micros == hold
    assert (await balances(api), await held(api)) == ((0, DOLLAR - hold), 0)


async def test_a_run_waits_for_anothers_hold_but_not_for_ever(api, cluster, model, monkeypatch):
    await api.PutAgent(agent={"id": "helper", "limits": {"output_tokens": 100_000}})
    await api.AddCredit(pool=PURCHASED, amount_micros=300_000)  # covers one hold, and not two
    first, finish = await start_stalled(api, model)
    with monkeypatch.context() as patch:
        patch.setattr(holds, "WAIT_SECONDS", 0.2)
        assert "other runs hold" in (await cluster.ended(await start(api))).detail
    monkeypatch.setattr(accounts, "lock", tries := AsyncMock(wraps=accounts.lock))
    patient = await start(api)
    await until(lambda: tries.await_count > 1)
    finish.set()
    for run_id in (first, patient):
        assert (await cluster.ended(run_id)).state == runs_pb2.RUN_STATE_SUCCEEDED


async def test_a_call_that_could_pass_the_runs_limit_is_not_made(api, cluster, model):
    await api.PutAgent(agent={"id": "helper", "limits": {"cost_micros": 1000}})
    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR)
    assert (await cluster.ended(await start(api))).reason == "COST_LIMIT"
    assert not model.requests


async def test_a_charge_is_booked_once_when_the_database_drops_it(api, cluster, model):
    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR)
    run_id, finish = await start_stalled(api, model)
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("LOCK runner.ledger")
        finish.set()
        cut = """SELECT count(pg_terminate_backend(pid)) FROM pg_locks
                 WHERE relation = 'runner.ledger'::regclass AND NOT granted"""
        await until(lambda: cluster.sql.fetchval(cut))
    assert (await cluster.ended(run_id)).cost_micros == COST
    assert (await balances(api), await held(api)) == ((0, DOLLAR - COST), 0)


async def test_the_ledger_is_listed_and_summed_by_run_schedule_label_and_day(api, cluster):
    async def sums(caller=api, **request):
        found = await all_pages(caller.SumLedger, "sums", page_size=1, **request)
        return {each.key: each.purchased_micros // COST for each in found}

    await api.AddCredit(pool=PURCHASED, amount_micros=DOLLAR)
    assert await sums() == {"": 0}
    schedule_id, run = await fire(api, "helper", labels={"team": "red"})
    others = [await start(api, labels=labels) for labels in ({"team": "red", "a": "b"}, {})]
    for run_id in others:
        await cluster.ended(run_id)
    assert await sums() == await sums(cluster.api(None)) == {"": 3}
    assert await sums(cluster.api("user-2")) == {"": 0}
    assert await sums(group_by=pb.GROUP_BY_RUN) == dict.fromkeys([run.id, *others], 1)
    assert await sums(group_by=pb.GROUP_BY_SCHEDULE) == {"": 2, schedule_id: 1}
    assert await sums(group_by=pb.GROUP_BY_LABEL, label_key="team") == {"": 1, "red": 2}
    assert await sums(filter={"labels": {"team": "red", "a": "b"}}) == {"": 1}

    entries = await all_pages(api.ListLedger, "entries", page_size=1)
    assert [entry.id for entry in entries] == [4, 3, 2, 1]
    between = {"start_time": entries[2].create_time, "end_time": entries[0].create_time}
    assert [entry.id for entry in (await api.ListLedger(filter=between)).entries] == [3, 2]


async def test_days_are_counted_in_the_zone_asked_for(api, cluster):
    await cluster.sql.execute(
        """INSERT INTO runner.ledger (create_time, subscription_micros, purchased_micros, kind,
               user_id, run_id, schedule_id, agent_id, labels, reason, reference, asked)
           VALUES ($1, 0, 0, 2, 'user-1', 'run', '', '', '{}', '', '', '')""",
        datetime(2027, 3, 1, 23, 30, tzinfo=UTC),
    )
    await api.SetSubscription(period="2027-03")
    for zone, day in {
        "": "01",
        "asia/tokyo": "02",
        "Asia/Calcutta": "02",
        "US/Pacific": "01",
    }.items():
        [found] = (await api.SumLedger(group_by=pb.GROUP_BY_DAY, time_zone=zone)).sums
        assert found.key == f"2027-03-{day}"


async def test_the_database_itself_keeps_the_ledger_and_the_balances(api, cluster):
    await api.AddCredit(pool=PURCHASED, amount_micros=5)
    for change in (
        "DELETE FROM runner.ledger",
        "TRUNCATE runner.ledger",
        "UPDATE runner.ledger SET user_id = 'user-2'",
        "UPDATE runner.ledger SET erased = true, purchased_micros = 6",
    ):
        with pytest.raises(asyncpg.RaiseError, match="append-only"):
            await cluster.sql.execute(change)
    with pytest.raises(asyncpg.CheckViolationError):
        await cluster.sql.execute("UPDATE runner.accounts SET purchased_micros = -1")


def test_amounts_are_shown_exactly():
    shown = [accounts.dollars(micros) for micros in (0, 1, 400_000, 1_234_567_800)]
    assert shown == ["$0.00", "$0.000001", "$0.40", "$1,234.5678"]
