import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from smallhours import errors
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, ROLE_GRANT, ROLE_SERVICE, ROLE_USER


def in_hours(hours):
    return datetime.now(UTC) + timedelta(hours=hours)


@pytest.fixture
def holder(cluster, admin):
    async def make(acting_for="", **key):
        made = await admin.CreateKey(key=key)
        return cluster.api(acting_for, made.secret).on("grants"), made.key

    return make


async def test_a_key_resolves_to_its_principal_and_only_its_digest_is_stored(cluster, admin):
    key = {"purchased_credits_only": True, "expire_time": in_hours(1)}
    made = await cluster.api("ユーザー").CreateKey(key=key, request_id="first")
    reply = await cluster.api("", made.secret).GetPrincipal()
    assert (reply.principal.role, reply.principal.user_id) == (ROLE_USER, "ユーザー")
    assert reply.principal.purchased_credits_only
    assert reply.expire_time == made.key.expire_time
    for table in ("keys", "requests", "audit"):
        dump = str(await cluster.sql.fetch(f"SELECT t::text FROM grants.{table} t"))
        assert made.secret not in dump
        assert made.secret.encode().hex() not in dump


async def test_a_user_key_cannot_act_for_another_user_or_make_keys(holder):
    api, _ = await holder("user-2", user_id="user-1")
    with pytest.raises(errors.PermissionDenied, match="another user"):
        await api.ListKeys()
    api, _ = await holder(user_id="user-1")
    with pytest.raises(errors.PermissionDenied):
        await api.CreateKey(key={})


async def test_no_key_makes_one_that_reaches_further(holder):
    limits = {"purchased_credits_only": True, "expire_time": in_hours(2)}
    service, own = await holder("user-1", role=ROLE_SERVICE, **limits)
    limited_admin, _ = await holder("user-1", role=ROLE_ADMIN, **limits)
    for role in (ROLE_ADMIN, ROLE_SERVICE):
        with pytest.raises(errors.PermissionDenied, match="only user keys"):
            await service.CreateKey(key={"role": role})
    for maker, role in ((service, ROLE_USER), (limited_admin, ROLE_ADMIN)):
        with pytest.raises(errors.PermissionDenied, match="outlast"):
            await maker.CreateKey(key={"role": role, "expire_time": in_hours(3)})
        key = (await maker.CreateKey(key={"role": role})).key
        assert key.purchased_credits_only
        assert key.expire_time == own.expire_time


@pytest.mark.parametrize(
    ("key", "field"),
    [
        ({}, "key.user_id"),
        ({"user_id": "a\nb"}, "key.user_id"),
        ({"role": ROLE_ADMIN, "user_id": "u" * 9000}, "key.user_id"),
        ({"role": ROLE_GRANT}, "key.role"),
        ({"role": ROLE_ADMIN, "name": "n" * 201}, "key.name"),
        ({"role": ROLE_ADMIN, "expire_time": in_hours(-1)}, "key.expire_time"),
    ],
)
async def test_a_bad_key_is_refused_by_field(admin, key, field):
    with pytest.raises(errors.InvalidArgument) as refusal:
        await admin.CreateKey(key=key, request_id="first")
    assert refusal.value.metadata["field"] == field


async def test_a_repeated_request_gives_the_same_secret_to_the_same_key_only(cluster, holder):
    api = cluster.api("user-1")
    replies = await asyncio.gather(*(api.CreateKey(key={}, request_id="r") for _ in range(5)))
    assert len({reply.secret for reply in replies}) == 1
    assert len((await api.ListKeys()).keys) == 1
    with pytest.raises(errors.AlreadyExists):
        await cluster.api("user-2").CreateKey(key={}, request_id="r")
    service, _ = await holder("user-1", role=ROLE_SERVICE)
    assert (await service.CreateKey(key={}, request_id="r")).secret != replies[0].secret


async def test_an_expired_key_is_refused(cluster, holder):
    api, key = await holder(user_id="user-1", expire_time=in_hours(1))
    await cluster.sql.execute("UPDATE grants.keys SET expire_time = now() WHERE id = $1", key.id)
    with pytest.raises(errors.Unauthenticated, match="expired"):
        await api.GetPrincipal()


async def test_a_key_is_revoked_only_from_within_reach(admin, holder):
    user, own = await holder(user_id="user-1")
    _, other = await holder(user_id="user-2")
    service, service_key = await holder(role=ROLE_SERVICE)
    admin_id = (await admin.GetPrincipal()).principal.key_id
    for_user_1 = service.with_headers(x_smallhours_user="user-1")
    for api, key_id in (
        *((user, other.id), (user, service_key.id), (for_user_1, other.id)),
        *((service, admin_id), (admin, "no-such-key")),
    ):
        with pytest.raises(errors.NotFound):
            await api.RevokeKey(id=key_id)
    revoked = (await user.RevokeKey(id=own.id)).key
    assert revoked.HasField("revoke_time")
    assert (await service.RevokeKey(id=own.id)).key == revoked
    with pytest.raises(errors.Unauthenticated, match="revoked"):
        await user.GetPrincipal()


async def test_keys_are_listed_newest_first_for_their_user(admin, holder):
    made = [await holder(user_id=f"user-{n % 2}") for n in range(6)]
    api = made[0][0]
    first = await api.ListKeys(page_size=2)
    second = await api.ListKeys(page_size=2, page_token=first.next_page_token)
    assert [*first.keys, *second.keys] == [key for _, key in made[4::-2]]
    assert not second.next_page_token
    assert len((await admin.ListKeys()).keys) == 7


async def test_disabling_a_user_stops_their_keys_until_it_is_undone(cluster, admin, holder):
    user, _ = await holder(user_id="user-1")
    for _ in range(2):
        await admin.DisableUser(user_id="user-1")
    with pytest.raises(errors.Unauthenticated, match="disabled"):
        await user.GetPrincipal()
    with pytest.raises(errors.FailedPrecondition, match="disabled"):
        await admin.CreateKey(key={"user_id": "user-1"})
    assert (await cluster.api("user-1").GetPrincipal()).principal.user_disabled

    await admin.EnableUser(user_id="user-1")
    entries = (await user.ListAuditEntries()).entries
    assert [entry.action for entry in entries] == ["user.enable", "user.disable", "key.create"]
    assert {entry.key_id for entry in entries} == {(await admin.GetPrincipal()).principal.key_id}


async def test_the_admin_key_command_prints_a_working_key_and_nothing_else(cluster, admin):
    process = await cluster.command("grants", "admin-key")
    printed, _ = await process.communicate()
    [secret] = printed.decode().splitlines()
    assert (await cluster.api("", secret).GetPrincipal()).principal.role == ROLE_ADMIN
