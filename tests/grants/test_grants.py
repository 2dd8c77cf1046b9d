import asyncio
import time
import uuid

import pytest

from smallhours.errors import InvalidArgument, PermissionDenied, Unauthenticated
from smallhours.grants.v1 import grants_pb2 as pb
from smallhours.service.ids import new_id
from smallhours_grants import revocations
from tests.harness import until


def claims(**changes):
    usual = {"user_id": "user-1", "schedule_id": new_id(), "run_id": new_id()}
    return pb.GrantClaims(**usual | {"expire_time": int(time.time()) + 600} | changes)


async def mint(scheduler, *batch):
    return list((await scheduler.MintGrants(claims=batch)).tokens)


async def verdicts(anyone, tokens):
    return list((await anyone.VerifyGrants(tokens=tokens)).verdicts)


async def test_a_grant_is_verified_with_no_other_credential(scheduler, anyone):
    wanted = claims()
    [token] = await mint(scheduler, wanted)
    reply = await anyone.VerifyGrant(token=token)
    assert reply.claims == wanted
    assert reply.purchased_credits_only
    assert await mint(scheduler, wanted) == [token]


async def test_each_token_of_a_batch_gets_its_own_verdict_and_reason(admin, scheduler, anyone):
    live, ended, deleted = claims(), claims(), claims()
    batch = [live, claims(expire_time=int(time.time())), ended, deleted, claims(user_id="user-2")]
    tokens = [*await mint(scheduler, *batch), "shg_forged.\0"]
    await scheduler.RevokeGrants(
        run_ids=[ended.run_id] * 2, schedule_ids=[deleted.schedule_id], expire_time=live.expire_time
    )
    await admin.DisableUser(user_id="user-2")

    reply = await anyone.VerifyGrants(tokens=tokens)
    assert list(reply.claims) == [*batch, pb.GrantClaims()]
    assert [pb.Verdict.Name(v).removeprefix("VERDICT_") for v in reply.verdicts] == [
        *("VALID", "EXPIRED", "REVOKED", "REVOKED", "USER_DISABLED", "FORGED")
    ]
    reasons = []
    for token in tokens[1:]:
        with pytest.raises(Unauthenticated) as refusal:
            await anyone.VerifyGrant(token=token)
        assert token not in refusal.value.message
        reasons.append(refusal.value.reason.removeprefix("CREDENTIAL_"))
    assert reasons == ["EXPIRED", "REVOKED", "REVOKED", "USER_DISABLED", "INVALID"]


async def test_a_batch_with_no_genuine_grant_is_unauthenticated(anyone):
    for tokens in ([], ["shg_a.b", ""]):
        with pytest.raises(Unauthenticated):
            await anyone.VerifyGrants(tokens=tokens)


async def test_only_the_mint_secret_mints_and_revokes(cluster, admin, scheduler):
    [grant] = await mint(scheduler, claims())
    others = ["WORKER_SHARED_SECRET", "SMALLHOURS_RUNNER_SECRET", "SMALLHOURS_GRANT_KEYS"]
    for token in (cluster.admin_key, grant, *(cluster.env[name] for name in others)):
        api = cluster.api("", token).on("grants")
        for call in (api.MintGrants, api.RevokeGrants, api.ForgetUser):
            with pytest.raises((PermissionDenied, Unauthenticated)):
                await call()


async def test_bad_batches_are_refused_by_name(scheduler, anyone):
    wrong = [{"user_id": ""}, {"run_id": "7"}, {"expire_time": 0}, {"expire_time": 2**62}]
    for changes in wrong:
        with pytest.raises(InvalidArgument, match=r"claims\[1\]"):
            await mint(scheduler, claims(), claims(**changes))
    with pytest.raises(InvalidArgument, match="limit is 2,000"):
        await mint(scheduler, *[claims()] * 2001)
    with pytest.raises(InvalidArgument, match="limit is 2,000"):
        await anyone.VerifyGrants(tokens=[""] * 2001)
    with pytest.raises(InvalidArgument, match="run_ids"):
        await scheduler.RevokeGrants(run_ids=["7"], expire_time=1)
    with pytest.raises(InvalidArgument, match="expire_time"):
        await scheduler.RevokeGrants(run_ids=[new_id()])


async def test_racing_revocations_in_any_order_all_succeed(scheduler, anyone):
    batch = [claims() for _ in range(500)]
    ids = [c.run_id for c in batch]
    await asyncio.gather(
        *(
            scheduler.RevokeGrants(run_ids=ids[::step], expire_time=batch[-1].expire_time + n)
            for n, step in enumerate([1, -1] * 4)
        )
    )
    assert set(await verdicts(anyone, await mint(scheduler, *batch))) == {pb.VERDICT_REVOKED}


async def test_a_revocation_is_kept_until_its_latest_expiry_and_no_longer(cluster, scheduler):
    kept, stale, past, future = new_id(), new_id(), int(time.time()) - 600, int(time.time()) + 600
    await scheduler.RevokeGrants(run_ids=[kept, stale], expire_time=past)
    await scheduler.RevokeGrants(run_ids=[kept], expire_time=future)
    await scheduler.RevokeGrants(run_ids=[kept], expire_time=past)
    await cluster.start("grants")

    async def only_kept():
        rows = await cluster.sql.fetch("SELECT id::text FROM grants.revocations")
        return [row[0] for row in rows] == [kept]

    await until(only_kept)


async def test_an_erased_user_is_nowhere_and_their_grants_stay_dead(
    cluster, admin, scheduler, anyone
):
    user = "user-to-erase"
    made = await cluster.api(user).CreateKey(key={"name": f"{user}'s laptop"}, request_id="a")
    await cluster.api(user).CreateKey(key={"role": "ROLE_SERVICE"}, request_id="b")
    old = [claims(user_id=user), claims(user_id=user, schedule_id=str(uuid.uuid4()))]
    tokens = await mint(scheduler, *old, claims())

    await scheduler.ForgetUser(user_id=user)
    assert await verdicts(anyone, tokens) == [pb.VERDICT_USER_DISABLED] * 2 + [pb.VERDICT_VALID]
    for _ in range(2):
        await scheduler.ForgetUser(user_id=user, pseudonym="erased-1")
    await admin.EnableUser(user_id=user)
    await revocations.expire(cluster.sql)

    assert await verdicts(anyone, tokens) == [pb.VERDICT_REVOKED] * 2 + [pb.VERDICT_VALID]
    with pytest.raises(Unauthenticated):
        await cluster.api("", made.secret).GetPrincipal()
    tables = await cluster.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'grants'")
    dump = str([await cluster.sql.fetch(f"SELECT t::text FROM grants.{t[0]} t") for t in tables])
    assert user not in dump
    assert user.encode().hex() not in dump
    log = await cluster.api("erased-1").on("grants").ListAuditEntries()
    assert [entry.action for entry in log.entries] == ["user.erase", "user.disable", "key.create"]


async def test_an_erased_id_can_book_again(cluster, scheduler, anyone):
    await scheduler.ForgetUser(user_id="user-1", pseudonym="erased-1")
    await cluster.sql.execute("UPDATE grants.erased_users SET erase_time = now() - interval '1s'")
    assert await verdicts(anyone, await mint(scheduler, claims())) == [pb.VERDICT_VALID]


async def test_an_erasure_is_forgotten_once_no_grant_can_be_left(cluster, scheduler):
    await scheduler.ForgetUser(user_id="user-1", pseudonym="erased-1")
    for days, left in ((10, 1), (11, 0)):
        await cluster.sql.execute(
            f"UPDATE grants.erased_users SET erase_time = now() - interval '{days} days'"
        )
        await revocations.expire(cluster.sql)
        assert await cluster.sql.fetchval("SELECT count(*) FROM grants.erased_users") == left
