import pytest

from smallhours import errors
from smallhours.type.v1.access_pb2 import ROLE_GRANT, ROLE_USER
from tests.harness import until
from tests.security.world import define_agent, dump, populate


async def test_erasing_a_user_in_mid_run_leaves_no_trace_and_no_credential(
    cluster, model, outside, rpcs
):
    await define_agent(cluster, outside)
    erased, kept = [await populate(cluster, model, outside, f"user-{n}") for n in (1, 2)]

    async def is_done():
        return (await cluster.api("").EraseUser(user_id=erased.user)).done

    await until(is_done)
    tables = await dump(cluster)
    at = tables.find(erased.user)  # which is also in all of the user's text
    assert at == -1, tables[at - 300 : at + 100]
    assert kept.mark in tables
    for role in (ROLE_USER, ROLE_GRANT):
        with pytest.raises(errors.Unauthenticated):
            await erased.callers[role].ListMessages()
        assert (await kept.callers[role].ListMessages()).messages
    with pytest.raises(errors.Unauthenticated):
        await cluster.api().VerifyGrant(token=erased.values["tokens"])
