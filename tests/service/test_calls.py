import asyncio
import time

import grpc
import pytest

from smallhours import errors, transport
from smallhours.service import interceptor, requests
from smallhours.service.callers import FRESH_SECONDS
from smallhours.service.ids import new_id
from smallhours.type.v1.access_pb2 import Access, Principal, Role
from tests.harness import until


async def opened(api):
    stream = api.WatchRun()
    await anext(stream)
    return stream


async def user_key(cluster, user):
    made = await cluster.api(user).CreateKey(key={})
    return cluster.api("", made.secret), made.key.id


def test_an_rpc_that_declares_nothing_is_closed_to_every_role():
    for role in Role.values():
        with pytest.raises(errors.PermissionDenied, match="nobody"):
            interceptor.admit(Access(), Principal(role=role, user_id="user-1"), "NewCall")


async def test_a_trusted_key_must_say_whom_it_acts_for(cluster, probe):
    service = await cluster.api("").CreateKey(key={"role": "ROLE_SERVICE"})
    for call in (cluster.api("").StartRun, cluster.api("", service.secret).GetRun):
        with pytest.raises(errors.InvalidArgument, match="x-smallhours-user"):
            await call()
    assert (await cluster.api("ユーザー 1", service.secret).GetRun()).run.user_id == "ユーザー 1"


async def test_dead_credentials_lose_their_calls_and_their_open_streams(cluster, probe):
    admin = cluster.api("")
    scheduler = cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"])
    expiry = int(time.time()) + 600
    claims = {"user_id": "u", "schedule_id": new_id(), "run_id": new_id(), "expire_time": expiry}
    granted = cluster.api("", (await scheduler.MintGrants(claims=[claims])).tokens[0])
    revoked, key_id = await user_key(cluster, "user-1")
    disabled, _ = await user_key(cluster, "user-2")
    streams = {api: await opened(api) for api in (granted, revoked, disabled, admin)}

    await scheduler.RevokeGrants(run_ids=[claims["run_id"]], expire_time=expiry)
    await admin.RevokeKey(id=key_id)
    await admin.DisableUser(user_id="user-2")

    for api in (granted, revoked, disabled):
        for attempt in (lambda api=api: anext(streams[api]), api.GetRun):
            with pytest.raises(errors.Unauthenticated):
                await attempt()
    assert probe.open_streams == 1
    await streams[admin].aclose()
    # An answer is reused for one period, and a stream asks again after another.
    assert 2 * FRESH_SECONDS < 5


async def test_unreachable_grants_means_wait_not_allowed_or_revoked(cluster, probe):
    stream = await opened(cluster.api())
    await cluster.stop("grants")
    for attempt in (lambda: anext(stream), cluster.api().GetRun):
        with pytest.raises(errors.Unavailable, match="grants service"):
            await attempt()
    await cluster.start("grants")
    # At once, though the channel to grants is still waiting to reconnect.
    await cluster.api().GetRun()


async def succeeds(call):
    return not isinstance((await asyncio.gather(call, return_exceptions=True))[0], errors.Error)


async def test_a_user_over_the_rate_is_refused_and_others_are_not(cluster, start_probe):
    await cluster.start("grants")
    await start_probe(SMALLHOURS_USER_RATE="1")
    keys = [(await user_key(cluster, user))[0] for user in ("user-1", "user-1", "user-2")]
    calls = (api.GetRun() for api in keys[:2] * 50)
    replies = await asyncio.gather(*calls, return_exceptions=True)
    refused = [reply for reply in replies if isinstance(reply, errors.ResourceExhausted)]
    assert 50 < len(refused) <= 96
    assert "1 calls a second" in refused[0].message
    assert await succeeds(keys[2].GetRun())


async def test_streams_are_limited_per_user_and_freed_on_close(cluster, start_probe):
    await cluster.start("grants")
    probe = await start_probe(SMALLHOURS_MAX_STREAMS="2")
    streams = [await opened(cluster.api(user)) for user in ("user-1", "user-1", "user-2")]
    with pytest.raises(errors.ResourceExhausted, match="At most 2 streams"):
        await opened(cluster.api())
    for stream in streams:
        await stream.aclose()
    await until(lambda: probe.open_streams == 0)
    await until(lambda: succeeds(opened(cluster.api())))


async def test_oversized_and_malformed_messages_are_refused(cluster, probe):
    with pytest.raises(errors.ResourceExhausted, match=str(transport.MAX_MESSAGE_BYTES)):
        await cluster.api().StartRun(prompt="x" * transport.MAX_MESSAGE_BYTES)
    for fields, cause in (
        ({"prompt": "a\0"}, "prompt must not contain a NUL"),
        ({"labels": {"a\0": ""}}, "labels.key must not contain a NUL"),
        ({"approval_mode": 99}, "approval_mode has the unknown value 99"),
    ):
        with pytest.raises(errors.InvalidArgument, match=cause):
            await cluster.api().StartRun(**fields)
    async with grpc.aio.insecure_channel(cluster.address("runner")) as channel:
        call = channel.unary_unary("/smallhours.runner.v1.RunService/GetRun")
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await call(b"\x0a\x02\xff\xff", metadata=cluster.api().headers)
    assert errors.from_rpc(refusal.value).reason == "MALFORMED_REQUEST"


async def test_a_fault_shows_the_caller_nothing_and_a_long_refusal_still_arrives(cluster, probe):
    async def fail():
        raise failure

    probe.work = fail
    failure = KeyError("private detail")
    with pytest.raises(errors.Error) as raised:
        await cluster.api().GetRun()
    assert raised.value.code == grpc.StatusCode.INTERNAL
    assert "private detail" not in raised.value.message
    failure = errors.NotFound("LONG", "語" * 50_000, field="語" * 50_000)
    for _ in range(20):
        with pytest.raises(errors.NotFound):
            await cluster.api().GetRun()


async def test_a_request_id_does_its_work_once_per_user(cluster, probe):
    api = cluster.api()
    replies = await asyncio.gather(*(api.StartRun(request_id="r") for _ in range(20)))
    [first] = {reply.run.id for reply in replies}
    rotated, _ = await user_key(cluster, "user-1")
    assert (await rotated.StartRun(request_id="r")).run.id == first
    assert (await cluster.api("user-2").StartRun(request_id="r")).run.id != first
    with pytest.raises(errors.AlreadyExists, match="different request"):
        await api.StartRun(request_id="r", prompt="other")
    with pytest.raises(errors.InvalidArgument, match="request_id"):
        await api.StartRun(request_id="r" * 129)

    for age, same in (("23 hours", True), ("25 hours", False)):
        await cluster.sql.execute(
            f"UPDATE probe.requests SET create_time = now() - interval '{age}'"
        )
        await requests.expire(probe.db)
        assert ((await api.StartRun(request_id="r")).run.id == first) is same


async def test_a_failed_request_does_not_use_up_its_id(cluster, probe):
    async def refuse():
        raise errors.FailedPrecondition("NOT_YET", "Not yet.")

    usual, probe.work = probe.work, refuse
    with pytest.raises(errors.FailedPrecondition):
        await cluster.api().StartRun(request_id="r")
    probe.work = usual
    assert (await cluster.api().StartRun(request_id="r")).run.id
