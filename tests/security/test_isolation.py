from smallhours import errors
from smallhours.runner.v1.feed_pb2 import DELIVERY_STATE_DELIVERED
from smallhours.type.v1.access_pb2 import (
    ROLE_ADMIN,
    ROLE_RUNNER,
    ROLE_SERVICE,
    ROLE_USER,
    SCOPE_DEPLOYMENT,
)
from tests.harness import until
from tests.security.world import define_agent, fill, populate

# Fields that only the server sets. A request may hold anything there, to no effect.
IGNORED = {
    *(("CreateSchedule", "schedule_id"), ("ApplySchedules", "schedule_id")),
    *(("CreateSchedule", "user_id"), ("ApplySchedules", "user_id"), ("UpdateSchedule", "user_id")),
    *(("CreateWebhook", "webhook_id"), ("CreateWebhook", "user_id")),
}


async def view(rpcs, world):
    """All that the user can read of their own, with and without filters."""
    api, seen = world.callers[ROLE_USER], {}
    for rpc in rpcs:
        if rpc.reads and ROLE_USER in rpc.access.roles and rpc.name != "GetSweepStatus":
            requests = rpc.request(), fill(rpc.request(), world.values | world.ids)
            seen[str(rpc)] = [str(await rpc.attempt(api, request)) for request in requests]
    return seen


async def is_at_rest(api):
    deliveries = (await api.ListDeliveries()).deliveries
    firings = (
        await api.ListFirings(schedule_id=(await api.ListSchedules()).schedules[0].id)
    ).firings
    states = [delivery.state for delivery in deliveries]
    return states == [DELIVERY_STATE_DELIVERED] * 2 and firings[0].run_id


def trespasses(rpc, intruder, victim):
    """The intruder's own requests, and each with one of the victim's ids in place of theirs."""
    values = intruder.values | intruder.ids
    own = fill(rpc.request(), values)
    if rpc.reads:
        yield from (("", rpc.request()), ("", own))
    swaps = [*victim.ids.items(), ("run_id", victim.values["firing_id"])]
    calls = {name: value for name, value in victim.values.items() if name.endswith(".call_id")}
    for name, value in swaps:
        if fill(rpc.request(), values | {name: value}) != own:
            yield name, fill(rpc.request(), values | calls | {name: value})


async def test_no_rpc_shows_or_changes_another_users_objects(cluster, model, outside, rpcs):
    await define_agent(cluster, outside)
    victim, intruder = [await populate(cluster, model, outside, f"user-{n}") for n in (1, 2)]
    await until(lambda: is_at_rest(victim.callers[ROLE_USER]))
    before, wrong = await view(rpcs, victim), []
    private = [victim.mark, victim.values["firing_id"], *victim.ids.values()]

    for rpc in rpcs:
        for role, api in intruder.callers.items():
            rules_everyone = (
                role in (ROLE_ADMIN, ROLE_SERVICE) and rpc.access.scope == SCOPE_DEPLOYMENT
            )
            if role not in rpc.access.roles or rules_everyone:
                continue
            for swapped, request in trespasses(rpc, intruder, victim):
                reply = await rpc.attempt(api, request)
                if isinstance(reply, errors.Error):
                    # The runner's secret is refused any channel but its run's, existing or not.
                    alike = (role, swapped) == (ROLE_RUNNER, "channel_id")
                    fine = not swapped or alike or isinstance(reply, errors.NotFound)
                else:
                    lists = rpc.name.startswith(("List", "Sum"))
                    fine = not swapped or lists or (rpc.name, swapped) in IGNORED
                    fine = fine and not any(word in str(reply) for word in private)
                if not fine:
                    wrong.append((str(rpc), role, swapped, str(reply)[:300]))
    assert wrong == []
    assert await view(rpcs, victim) == before

    # The same ids work for their owner, so the refusals above were no accident.
    for rpc in rpcs:
        if ROLE_USER in rpc.access.roles:
            request = fill(rpc.request(), victim.values | victim.ids)
            reply = await rpc.attempt(victim.callers[ROLE_USER], request)
            assert not isinstance(reply, errors.NotFound | errors.InvalidArgument), (
                str(rpc),
                reply,
            )
