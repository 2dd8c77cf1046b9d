import asyncio
import secrets
from datetime import timedelta
from uuid import UUID

import pytest
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from smallhours import errors
from smallhours.runner.v1 import feed_pb2 as pb
from smallhours.runner.v1 import runs_pb2
from smallhours.scheduler.v1.schedule_pb2 import FIRING_OUTCOME_SUCCEEDED
from smallhours.service.paging import Page
from smallhours_runner.feed import deliveries, payloads, sender
from tests.harness import until
from tests.harness.databases import reading_at_most
from tests.runner.callers import all_pages, fire, shared_channel, with_key
from tests.runner.receiver import Receiver

DELIVERED, FAILED = pb.DELIVERY_STATE_DELIVERED, pb.DELIVERY_STATE_FAILED


@pytest.fixture
async def api(cluster, monkeypatch):
    monkeypatch.setattr(sender, "_POLL_SECONDS", 0.02)
    cluster.env |= {"SMALLHOURS_FETCH_ALLOW": "127.0.0.1", "SMALLHOURS_WEBHOOK_BACKOFF": "0.01ms"}
    await cluster.start()
    return cluster.api()


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


async def hook(api, receiver, **fields):
    return await api.CreateWebhook(webhook={"url": receiver.url, **fields})


async def reached(api, state, count=1, **request):
    async def enough():
        found = await all_pages(api.ListDeliveries, "deliveries", state=state, **request)
        return len(found) >= count and found

    return await until(enough)


async def test_503_503_200_is_one_run_and_one_delivery_that_the_library_verifies(api, receiver):
    receiver.script.extend([503, 503])
    await api.PostMessage(text="From before the webhook")
    made = await hook(api, receiver)
    schedule_id, run = await fire(api)
    [delivery] = await reached(api, DELIVERED, schedule_id=schedule_id)
    assert (delivery.attempts, delivery.run_id) == (3, run.id)
    assert [each.headers["webhook-id"] for each in receiver.received] == [delivery.id] * 3
    assert len((await api.ListRuns()).runs) == 1
    headers, body, _ = receiver.received[-1]
    event = Webhook(made.secret).verify(body, headers)
    assert (event["type"], event["data"]["message"]["text"]) == ("message.posted", "Stand-up")
    with pytest.raises(WebhookVerificationError):
        Webhook(made.secret).verify(body.replace(b"Stand", b"Sit"), headers)


async def test_a_lasting_failure_shows_by_schedule_and_leaves_the_run_a_success(api, receiver):
    receiver.status = 500
    await hook(api, receiver)
    schedule_id, run = await fire(api)
    [delivery] = await reached(api, FAILED, schedule_id=schedule_id)
    assert (delivery.attempts, delivery.detail) == (10, "The receiver answered 500.")
    assert len(receiver.received) == 10
    assert (await api.GetRun(id=run.id)).run.state == runs_pb2.RUN_STATE_SUCCEEDED

    async def shown():
        [firing] = (await api.ListFirings(schedule_id=schedule_id)).firings
        return firing.delivery_failure and firing

    firing = await until(shown)
    assert (firing.outcome, firing.delivery_failure) == (FIRING_OUTCOME_SUCCEEDED, delivery.detail)


async def test_two_runners_send_each_entry_of_the_feed_once(api, cluster, receiver):
    await cluster.start("runner")
    host = await with_key(cluster, "ROLE_SERVICE")
    await hook(host, receiver, whole_feed=True)
    await fire(api)
    await asyncio.gather(*(cluster.api(f"user-{n}").PostMessage(text="Hi") for n in range(58)))
    await reached(host, DELIVERED, 60)
    events = sorted((int(r.json["data"]["cursor"]), r.json["type"]) for r in receiver.received)
    assert [cursor for cursor, _ in events] == list(range(1, 61))
    assert events[1] == (2, "run.ended")


async def test_a_slow_receiver_delays_no_other_and_messages_keep_their_order(api, receiver):
    async with Receiver() as slow:
        slow.answering.clear()
        for each in (slow, receiver):
            await hook(api, each, format=pb.WEBHOOK_FORMAT_TEXT)
        for number in range(20):
            await api.PostMessage(text=str(number))
        await until(lambda: len(receiver.received) == 20)
        assert len(slow.received) == 1
        slow.answering.set()
        await reached(api, DELIVERED, 40)
    for each in (slow, receiver):
        assert [r.json for r in each.received] == [{"text": str(n)} for n in range(20)]


async def test_a_receiver_that_asks_for_a_pause_gets_nothing_during_it(api, receiver):
    receiver.script.append((429, {"Retry-After": "1"}))
    await hook(api, receiver)
    for text in ("One", "Two"):
        await api.PostMessage(text=text)
    await reached(api, DELIVERED, 2)
    assert receiver.received[1].time - receiver.received[0].time >= 1


async def test_a_redirect_is_not_followed_and_gone_is_final(api, receiver):
    async with Receiver() as elsewhere:
        receiver.script.extend([(307, {"Location": elsewhere.url}), 410])
        await hook(api, receiver)
        await api.PostMessage(text="Hi")
        [delivery] = await reached(api, FAILED)
    assert (delivery.attempts, elsewhere.received) == (2, [])


async def test_the_address_guard_holds_when_a_webhook_is_made_and_when_it_is_sent(
    api, cluster, receiver
):
    await hook(api, receiver)
    await cluster.stop("runner")
    await cluster.start("runner", SMALLHOURS_FETCH_ALLOW="")
    with pytest.raises(errors.InvalidArgument, match="private address"):
        await hook(api, receiver)
    await api.PostMessage(text="Hi")
    [delivery] = await reached(api, FAILED)
    assert "private address" in delivery.detail
    assert not receiver.received


async def test_a_webhook_ends_with_its_owners_membership(api, cluster, receiver):
    other = cluster.api("user-2")
    await shared_channel(api, "user-1", "user-2")
    async with Receiver() as leavers:
        await hook(other, leavers, channel_id="team")
        await hook(api, receiver, channel_id="team")
        await shared_channel(api, "user-1")
        await api.PostMessage(channel_id="team", text="Not for user-2")
        await shared_channel(api, "user-1", "user-2")
        await reached(api, DELIVERED)
    assert not leavers.received
    assert not (await other.ListWebhooks()).webhooks


async def test_a_user_reaches_only_their_own_webhooks_and_has_at_most_20(api, cluster, receiver):
    user, admin = await with_key(cluster, "ROLE_USER", "user-2"), cluster.api(None)
    theirs = [(await hook(api, receiver, whole_feed=whole)).webhook for whole in (False, True)]
    await api.PostMessage(text="Hi")
    await reached(admin, DELIVERED, 2)
    assert not (await user.ListDeliveries()).deliveries
    for webhook in theirs:
        with pytest.raises(errors.NotFound):
            await user.DeleteWebhook(id=webhook.id)
        with pytest.raises(errors.NotFound):
            await user.ListDeliveries(webhook_id=webhook.id)
    with pytest.raises(errors.NotFound):
        await hook(user, receiver, channel_id=theirs[0].channel_id)
    with pytest.raises(errors.PermissionDenied):
        await hook(user, receiver, whole_feed=True)
    made = await asyncio.gather(*(hook(user, receiver) for _ in range(25)), return_exceptions=True)
    assert sum(isinstance(each, errors.ResourceExhausted) for each in made) == 5
    assert len(await all_pages(admin.ListWebhooks, "webhooks", page_size=7)) == 22
    await admin.DeleteWebhook(id=theirs[1].id)
    assert len((await admin.ListDeliveries()).deliveries) == 1


async def test_the_url_and_secret_are_sealed_and_outlive_a_rotation(api, cluster, receiver):
    request = {"webhook": {"url": receiver.url}, "request_id": "once"}
    made = await api.CreateWebhook(**request)
    assert await api.CreateWebhook(**request) == made
    assert made.webhook.url == receiver.origin
    stored = await cluster.sql.fetchval("SELECT sealed FROM runner.webhooks")
    assert b"secret-path" not in stored
    assert made.secret.encode() not in stored

    new, old = secrets.token_urlsafe(32), cluster.env["SMALLHOURS_CONNECTOR_KEYS"]
    for ring in (f"{new},{old}", new):
        await cluster.stop("runner")
        await cluster.start("runner", SMALLHOURS_CONNECTOR_KEYS=ring)
        await until(
            lambda: cluster.sql.fetchval("SELECT sealed <> $1 FROM runner.webhooks", stored)
        )
    await api.PostMessage(text="Hi")
    await reached(api, DELIVERED)
    assert Webhook(made.secret).verify(receiver.received[0].body, receiver.received[0].headers)


async def test_a_killed_runners_delivery_is_sent_again_under_its_id(api, cluster, receiver):
    await cluster.stop("runner")
    runner = await cluster.spawn("runner")
    receiver.answering.clear()
    await hook(api, receiver)
    await api.PostMessage(text="Hi")
    await until(lambda: receiver.received)
    await runner.stop()
    receiver.answering.set()
    await cluster.sql.execute("UPDATE runner.webhooks SET busy_until = busy_until - interval '40s'")
    await cluster.start("runner")
    [delivery] = await reached(api, DELIVERED)
    assert [each.headers["webhook-id"] for each in receiver.received] == [delivery.id] * 2


async def test_old_deliveries_are_given_up_and_later_deleted(api, cluster, receiver):
    receiver.script.extend([200, (429, {"Retry-After": "3600"})])
    await hook(api, receiver)
    for text in ("Delivered", "Stuck"):
        await api.PostMessage(text=text)
    await until(lambda: len(receiver.received) == 2)
    await cluster.stop("runner")
    await cluster.sql.execute(
        "UPDATE runner.deliveries"
        " SET create_time = now() - interval '1 day' * CASE cursor WHEN 1 THEN 31 ELSE 4 END"
    )
    await cluster.start("runner")
    await until(lambda: cluster.sql.fetchval("SELECT count(*) = 1 FROM runner.deliveries"))
    [delivery] = await reached(api, FAILED)
    assert "not keeping up" in delivery.detail


def test_text_for_slack_can_mention_nobody():
    text = payloads.inert("<!channel> <@U1> @here _@all_ <https://a.example|b> a@example.com &lt;")
    assert text == (
        "&lt;!channel&gt; &lt;@\u200bU1&gt; @\u200bhere _@\u200ball_"
        " &lt;https://a.example|b&gt; a@example.com &amp;lt;"
    )
    long = payloads.inert("&" * 100_000)
    assert len(long) <= payloads.MAX_TEXT
    assert long.endswith("&amp;…")


@pytest.mark.parametrize(("header", "seconds"), [("9" * 5000, 3600), ("²", 5), ("-1", 5), ("7", 7)])
def test_any_retry_after_gives_a_bounded_pause(header, seconds):
    assert sender.judge(429, header, timedelta(seconds=5)).rest == timedelta(seconds=seconds)


@pytest.mark.parametrize("plans", ["custom", "generic"])
async def test_a_page_of_deliveries_does_not_read_past_a_busy_webhooks(plans, cluster):
    await cluster.sql.execute(
        """INSERT INTO runner.deliveries (id, webhook_id, next_attempt_time, cursor, sequence,
                                          charge_id, state, channel_id, run_id, schedule_id)
           SELECT lpad(to_hex(n), 32, '0')::uuid, lpad('2', 32, '0')::uuid, NULL,
                  n, 0, 0, 2, '', '', 'schedule-' || n % 5000 FROM generate_series(1, 20000) n;
           ANALYZE runner.deliveries"""
    )
    # The statistics have not heard of the quiet one.
    quiet, busy = UUID(int=1), UUID(int=2)
    await cluster.sql.execute("UPDATE runner.deliveries SET webhook_id = id WHERE id = $1", quiet)
    for webhook_id, after, filters, expected in [
        (quiet, (), {}, [1]),
        (quiet, (), {"state": DELIVERED}, [1]),
        (busy, (UUID(int=100),), {}, [99, 98, 97]),
        (busy, (), {"schedule_id": "schedule-7"}, [15007, 10007, 5007]),
        (busy, (), {"state": FAILED}, []),
    ]:
        request = pb.ListDeliveriesRequest(page_size=2, **filters)
        page = Page(request, UUID)
        page.after = after
        async with reading_at_most(cluster.sql, "runner", 20, plans) as conn:
            rows = await deliveries.listed(conn, [webhook_id], request, page)
        assert [row["id"].int for row in rows] == expected
