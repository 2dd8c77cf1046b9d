from smallhours import errors
from smallhours.type.v1.access_pb2 import ROLE_GRANT, ROLE_RUNNER, ROLE_SERVICE, ROLE_USER
from tests.harness.api import METHODS
from tests.security.world import define_agent, fill, populate

OPEN_TO_A_GRANT = {
    *("runner.GetRun", "runner.WatchRun"),
    *("runner.ListMessages", "runner.WatchMessages"),
    *("runner.GetFile", "runner.ListFiles", "runner.PutFile"),
    *("scheduler.GetSchedule", "scheduler.PauseSchedule"),
    *("grants.VerifyGrant", "grants.VerifyGrants"),
}
OPEN_TO_THE_RUNNERS_SECRET = {
    f"scheduler.{verb}Schedule"
    for verb in ("Create", "Get", "Update", "Pause", "Resume", "Delete", "Preview")
} | {"scheduler.ListSchedules"}
OPEN_TO_THE_WORKER_SECRET = {
    *("runner.CheckBookings", "runner.HandOff", "runner.CollectOutcomes"),
    *("runner.WithdrawRuns", "runner.PostNotices", "runner.ForgetUser"),
    *("runner.StopUsers", "runner.CheckDeliveries"),
}
OPEN_TO_THE_MINT_SECRET = {
    *("grants.MintGrants", "grants.RevokeGrants", "grants.ForgetUser"),
    "grants.FollowDisabledUsers",
}
ONLY_FOR_ADMINS = {
    *("runner.PutAgent", "runner.DeleteAgent", "runner.PutTool", "runner.DeleteTool"),
    *("runner.PutConnector", "runner.DeleteConnector", "runner.PutPrice", "runner.DeletePrice"),
    *("scheduler.HoldFiring", "scheduler.ReleaseFiring", "scheduler.ResumeSchedules"),
}
NOT_FOR_USERS = ONLY_FOR_ADMINS | {
    *("grants.CreateKey", "grants.DisableUser", "grants.EnableUser", "scheduler.EraseUser"),
    *("runner.AddCredit", "runner.AdjustCredit", "runner.SetSubscription", "runner.ListPrices"),
    *("runner.PutChannel", "runner.SetMembers", "runner.DeleteChannel"),
    *("runner.ListFeed", "runner.WatchFeed"),
}
REFUSALS = (errors.Unauthenticated, errors.PermissionDenied)


async def admitted(rpcs, api):
    """The RPCs that let this caller as far as their handler, which an empty request cannot harm."""
    replies = {str(rpc): await rpc.attempt(api, rpc.request(), 0.5) for rpc in rpcs}
    return {name for name, reply in replies.items() if not isinstance(reply, REFUSALS)}


async def test_every_rpc_in_the_contracts_is_served_and_needs_a_real_credential(cluster, rpcs):
    assert {str(rpc) for rpc in rpcs} == {f"{s}.{name}" for s in METHODS for name in METHODS[s]}
    forged = (cluster.admin_key[:-1], "shg_forged.mac", cluster.env["SMALLHOURS_GRANT_KEYS"])
    for api in [cluster.api(token=token) for token in ("", *forged)]:
        replies = {str(rpc): await rpc.attempt(api, rpc.request()) for rpc in rpcs}
        assert {n: r for n, r in replies.items() if not isinstance(r, errors.Unauthenticated)} == {}


async def test_a_grant_opens_only_its_run_its_channel_and_its_schedule(
    cluster, model, outside, rpcs
):
    await define_agent(cluster, outside)
    world = await populate(cluster, model, outside, "user-1")
    api, grant = cluster.api(), world.callers[ROLE_GRANT]
    sibling = {"agent_id": "reminder", "prompt": "Stand-up", "when": "weekly"}
    owners_other = {
        "run_id": world.ids["run_id"],
        "schedule_id": (await api.CreateSchedule(schedule=sibling)).schedule.id,
        "channel_id": (await api.GetChannel()).channel.id,
    }
    own = world.values | world.ids | {"run_id": world.values["firing_id"]}
    opened = set()
    for rpc in rpcs:
        request, astray = fill(rpc.request(), own), fill(rpc.request(), own | owners_other)
        if str(rpc) in OPEN_TO_A_GRANT and astray != request:
            assert isinstance(await rpc.attempt(grant, astray), errors.NotFound), str(rpc)
        reply = await rpc.attempt(grant, request)
        if isinstance(reply, errors.Error):
            assert reply.reason == "ROLE_NOT_ALLOWED", (str(rpc), reply)
        else:
            opened.add(str(rpc))
    assert opened == OPEN_TO_A_GRANT


async def test_each_other_credential_opens_exactly_its_own_calls(cluster, model, outside, rpcs):
    await define_agent(cluster, outside)
    callers = (await populate(cluster, model, outside, "user-1")).callers
    for secret, expected in (
        ("WORKER_SHARED_SECRET", OPEN_TO_THE_WORKER_SECRET),
        ("SMALLHOURS_MINT_SECRET", OPEN_TO_THE_MINT_SECRET),
    ):
        assert await admitted(rpcs, cluster.api("", cluster.env[secret])) == expected
    assert await admitted(rpcs, callers[ROLE_RUNNER]) == OPEN_TO_THE_RUNNERS_SECRET
    for_keys = {str(rpc) for rpc in rpcs if not rpc.access.credential_in_request}
    for_keys -= OPEN_TO_THE_WORKER_SECRET | OPEN_TO_THE_MINT_SECRET
    assert await admitted(rpcs, callers[ROLE_USER]) == for_keys - NOT_FOR_USERS
    assert await admitted(rpcs, callers[ROLE_SERVICE]) == for_keys - ONLY_FOR_ADMINS
