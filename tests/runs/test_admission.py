import asyncio

import pytest

from smallhours import errors
from smallhours.runner.v1 import runs_pb2 as pb
from smallhours.service import ids
from tests.harness import until
from tests.harness.model import stall


async def texts(api):
    return [message.text for message in (await api.ListMessages()).messages]


async def test_a_handoff_repeated_on_any_replica_starts_one_run(cluster, sweep):
    first = await cluster.start("grants", "runner")
    second = await cluster.start("runner")
    run_id, handoff = await sweep.firing(labels_json='{"team": "a"}')
    await asyncio.gather(
        *(
            sweep.runner.on("runner", replica.channel).HandOff(handoffs=[handoff, handoff])
            for replica in (first, second) * 3
        )
    )
    run = await cluster.ended(run_id)
    await sweep.runner.HandOff(handoffs=[handoff])
    assert (run.state, run.unattended, run.reply) == (pb.RUN_STATE_SUCCEEDED, True, "Stand-up")
    assert dict(run.labels) == {"team": "a"}
    assert await texts(cluster.api()) == ["Stand-up"]


async def test_what_cannot_start_is_recorded_with_its_reason(cluster, sweep):
    await cluster.start("grants", "runner")
    revoked, handoff = await sweep.firing()
    await sweep.grants.RevokeGrants(
        run_ids=[revoked], expire_time=handoff["due_micros"] // 10**6 + 3600
    )
    await sweep.runner.HandOff(handoffs=[handoff])
    await cluster.api().DisableUser(user_id="user-2")
    expected = {
        revoked: (pb.RUN_STATE_CANCELLED, "GRANT_REVOKED"),
        await sweep.fire(within=-1): (pb.RUN_STATE_MISSED, "TOO_LATE"),
        await sweep.fire(agent="gone"): (pb.RUN_STATE_FAILED, "AGENT_NOT_FOUND"),
        await sweep.fire(channel_id="elsewhere"): (pb.RUN_STATE_FAILED, "NOT_A_MEMBER"),
        await sweep.fire("user-2"): (pb.RUN_STATE_FAILED, "USER_DISABLED"),
    }
    reply = await sweep.runner.CollectOutcomes(run_ids=[*expected, unknown := ids.new_id()])
    assert {o.run_id: (o.state, o.reason) for o in reply.outcomes} == expected
    assert not any(outcome.start_micros for outcome in reply.outcomes)
    assert reply.unknown_run_ids == [unknown]
    assert await texts(cluster.api()) == []


async def test_a_forged_grant_starts_nothing_and_its_neighbour_runs(cluster, sweep):
    await cluster.start("grants", "runner")
    (bad_id, bad), (good_id, good) = await sweep.firing(), await sweep.firing()
    bad["grant"] = bad["grant"].split(".")[0] + "." + good["grant"].split(".")[1]
    assert (await sweep.runner.HandOff(handoffs=[bad])).refused == [0]
    assert (await sweep.runner.HandOff(handoffs=[good, bad])).refused == [1]
    assert (await cluster.ended(good_id)).state == pb.RUN_STATE_SUCCEEDED
    assert (await sweep.runner.CollectOutcomes(run_ids=[bad_id])).unknown_run_ids == [bad_id]


async def test_with_grants_away_a_handoff_is_neither_allowed_nor_refused(cluster, sweep):
    await cluster.start("grants", "runner")
    run_id, handoff = await sweep.firing()
    await cluster.stop("grants")
    with pytest.raises(errors.Unavailable):
        await sweep.runner.HandOff(handoffs=[handoff])
    assert (await sweep.runner.CollectOutcomes(run_ids=[run_id])).unknown_run_ids == [run_id]


async def test_a_schedule_never_overlaps_itself(model, cluster, sweep, equip):
    await cluster.start("grants", "runner")
    await equip()
    model.script(slow := stall("Working."))
    schedule_id = ids.new_id()
    first = await sweep.fire(agent="helper", schedule_id=schedule_id)
    second = await cluster.ended(await sweep.fire(agent="helper", schedule_id=schedule_id))
    assert (second.state, second.reason) == (pb.RUN_STATE_SKIPPED, "OVERLAP")
    slow.then.set()
    assert (await cluster.ended(first)).state == pb.RUN_STATE_SUCCEEDED
    third = await cluster.ended(await sweep.fire(agent="helper", schedule_id=schedule_id))
    assert third.state == pb.RUN_STATE_SUCCEEDED
    listed = await cluster.api().ListRuns(schedule_id=schedule_id, page_size=2)
    rest = await cluster.api().ListRuns(schedule_id=schedule_id, page_token=listed.next_page_token)
    assert [run.id for run in (*listed.runs, *rest.runs)] == [third.id, second.id, first]


async def test_a_withdrawal_bars_a_handoff_that_arrives_after_it(cluster, sweep):
    await cluster.start("grants", "runner")
    run_id, handoff = await sweep.firing(schedule_id=(schedule_id := ids.new_id()))
    withdrawal = {"run_id": run_id, "schedule_id": schedule_id, "user_id": "user-1"}
    await sweep.runner.WithdrawRuns(withdrawals=[withdrawal | {"reason": "SCHEDULE_PAUSED"}])
    await sweep.runner.HandOff(handoffs=[handoff])
    run = await cluster.ended(run_id)
    assert (run.state, run.reason) == (pb.RUN_STATE_CANCELLED, "SCHEDULE_PAUSED")
    assert await texts(cluster.api()) == []


async def test_a_grant_dies_with_its_run_and_a_run_with_its_grant(model, cluster, sweep, equip):
    await cluster.start("grants", "runner")
    await equip()
    model.script(stall("Working."))
    run_id, handoff = await sweep.firing(agent="helper")
    await sweep.runner.HandOff(handoffs=[handoff])
    as_grant = cluster.api("", handoff["grant"])
    await until(lambda: model.requests)
    assert (await as_grant.GetRun(id=run_id)).run.state == pb.RUN_STATE_RUNNING
    with pytest.raises(errors.NotFound):
        await as_grant.GetRun(id=await sweep.fire())
    with pytest.raises(errors.PermissionDenied):
        await as_grant.PutFile(path="not-approved.md", content=b"x")
    await cluster.api().DisableUser(user_id="user-1")
    assert (await cluster.ended(run_id)).reason == "USER_DISABLED"
    await cluster.api().EnableUser(user_id="user-1")
    with pytest.raises(errors.Unauthenticated):
        await as_grant.GetRun(id=run_id)


async def test_a_reply_is_not_posted_to_a_channel_that_its_owner_has_left(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner")
    api = await equip()
    await api.PutChannel(channel={"id": "team"})
    await api.SetMembers(channel_id="team", user_ids=["user-1", "user-2"])
    model.script(slow := stall("Late."))
    run_id = await sweep.fire(agent="helper", channel_id="team")
    await until(lambda: model.requests)
    await api.SetMembers(channel_id="team", user_ids=["user-2"])
    slow.then.set()
    assert (await cluster.ended(run_id)).reason == "NOT_A_MEMBER"
    assert not (await cluster.api("user-2").ListMessages(channel_id="team")).messages


async def test_a_notice_is_posted_once_and_follows_an_owner_who_has_left(cluster, sweep):
    await cluster.start("grants", "runner")
    await cluster.api().PutChannel(channel={"id": "team"})
    notice = {"id": "n", "user_id": "user-1", "channel_id": "team", "text": "It failed."}
    for _ in range(2):
        await sweep.runner.PostNotices(notices=[notice | {"schedule_id": ids.new_id()}])
    assert await texts(cluster.api()) == ["It failed."]
