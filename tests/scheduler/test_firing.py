import asyncio
import time
from datetime import timedelta

import pytest

from smallhours import errors
from smallhours.grants.v1 import grants_pb2
from smallhours.runner.v1 import runs_pb2
from smallhours.runner.v1.handoff_pb2 import CollectOutcomesRequest, Outcome
from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours.service import lifecycle
from smallhours.service.ids import new_id
from smallhours.type.v1 import cause_pb2
from smallhours_scheduler import app, settle
from tests.harness import until
from tests.harness.model import refuse, say, stall
from tests.scheduler.steps import (
    book,
    fire,
    firings,
    get,
    in_state,
    make_due,
    paid_agent,
    settled,
    texts,
    update,
)

SUCCEEDED, FAILED = pb.FIRING_OUTCOME_SUCCEEDED, pb.FIRING_OUTCOME_FAILED
MISSED, SKIPPED = pb.FIRING_OUTCOME_MISSED, pb.FIRING_OUTCOME_SKIPPED


def outcomes(found):
    return [firing.outcome for firing in found]


async def test_a_one_shot_fires_posts_and_finishes(cluster, api):
    schedule = await book(api, "in:50ms", labels={"team": "ops"})
    [firing] = await settled(api, schedule)
    assert (firing.outcome, firing.run_id) == (SUCCEEDED, firing.id)
    assert firing.due_time == schedule.next_run_time
    assert firing.start_time.ToNanoseconds() >= firing.due_time.ToNanoseconds()
    assert (await api.GetRun(id=firing.run_id)).run.labels == {"team": "ops"}
    assert await texts(cluster, api) == ["Stand-up"]
    finished = await in_state(api, schedule, pb.SCHEDULE_STATE_FINISHED)
    assert not finished.HasField("next_run_time")


async def test_a_year_without_a_sweep_is_one_missed_firing_and_one_run(cluster, api):
    schedule = await book(api, "every:15m")
    await cluster.sql.execute(
        """UPDATE scheduler.schedules SET anchor_time = anchor_time - interval '8760 hours',
           next_run_time = next_run_time - interval '8760 hours'"""
    )
    missed, ran = await settled(api, schedule, 2)
    assert (missed.outcome, missed.count, missed.run_id) == (MISSED, 365 * 96 - 1, "")
    assert (ran.outcome, ran.due_time) == (SUCCEEDED, schedule.create_time)
    assert (await get(api, schedule)).next_run_time == schedule.next_run_time
    assert await texts(cluster, api) == ["Stand-up"]


async def test_a_missed_one_shot_says_so(cluster, api):
    schedule = await book(api, "in:1h")
    await cluster.sql.execute(
        """UPDATE scheduler.schedules SET anchor_time = anchor_time - interval '3 hours',
           next_run_time = next_run_time - interval '3 hours'"""
    )
    assert outcomes(await settled(api, schedule)) == [MISSED]
    [text] = await texts(cluster, api)
    assert "did not run" in text
    assert (await get(api, schedule)).state == pb.SCHEDULE_STATE_FINISHED


async def test_an_unreadable_row_is_switched_off_and_its_neighbours_fire(cluster, api):
    broken, neighbour = await book(api), await book(api)
    await cluster.sql.execute(
        "UPDATE scheduler.schedules SET time_zone = 'Mars/Olympus' WHERE id = $1", broken.id
    )
    await make_due(cluster, broken, neighbour)
    assert outcomes(await settled(api, neighbour)) == [SUCCEEDED]
    off = await get(api, broken)
    assert (off.state, off.state_reason) == (pb.SCHEDULE_STATE_DISABLED, "UNKNOWN_TIME_ZONE")
    assert outcomes(await firings(api, broken)) == [MISSED]
    assert sum("Mars/Olympus" in text for text in await texts(cluster, api)) == 1
    await update(api, broken, time_zone="UTC")
    assert (await api.ResumeSchedule(id=broken.id)).schedule.state == pb.SCHEDULE_STATE_ACTIVE


async def test_restarts_and_a_trigger_leave_the_clock_alone(cluster, api):
    schedule = await book(api, "every:168h")
    await cluster.stop("scheduler")
    await cluster.start("scheduler")
    request = {"id": schedule.id, "request_id": "once"}
    first, again = await api.TriggerSchedule(**request), await api.TriggerSchedule(**request)
    [firing] = await settled(api, schedule)
    assert first.firing.id == again.firing.id == firing.id
    assert (firing.outcome, firing.triggered) == (SUCCEEDED, True)
    assert await get(api, schedule) == schedule


async def test_a_schedule_never_overlaps_itself_and_its_clock_moves_on(model, cluster, api):
    model.script(slow := stall("Done."))
    schedule = await book(api, agent_id=await paid_agent(api), max_runs=2)
    await make_due(cluster, schedule)
    await until(lambda: model.requests)
    await make_due(cluster, schedule)
    await api.TriggerSchedule(id=schedule.id)

    async def later_ones_were_skipped():
        found = outcomes(await firings(api, schedule))
        return found == [pb.FIRING_OUTCOME_RUNNING, SKIPPED, SKIPPED]

    await until(later_ones_were_skipped)
    assert (await get(api, schedule)).next_run_time == schedule.next_run_time
    slow.then.set()
    assert (await settled(api, schedule))[0].cost_micros > 0
    # Only runs that started from the clock count toward the maximum.
    assert (await get(api, schedule)).run_count == 1
    await fire(cluster, api, schedule)
    assert (await get(api, schedule)).state_reason == "MAX_RUNS"
    assert len(model.requests) == 2


async def test_the_tenth_failure_switches_off_and_a_resume_starts_afresh(model, cluster, api):
    schedule = await book(api, agent_id=await paid_agent(api, credit=0))
    for failures in range(1, 11):
        firing = await fire(cluster, api, schedule)
        assert (firing.outcome, firing.cause) == (FAILED, cause_pb2.CAUSE_OWNER)
        assert (await get(api, schedule)).failure_count == failures
    off = await get(api, schedule)
    assert (off.state, off.state_reason) == (pb.SCHEDULE_STATE_DISABLED, "FATIGUE")
    first, last = await texts(cluster, api)
    assert "credit" in first
    assert "switched off" in last
    assert not model.requests
    with pytest.raises(errors.FailedPrecondition):
        await api.TriggerSchedule(id=schedule.id)
    resumed = (await api.ResumeSchedule(id=schedule.id)).schedule
    assert (resumed.failure_count, resumed.next_run_time) == (0, schedule.next_run_time)


async def test_an_outcome_that_is_collected_twice_counts_once(model, cluster, api):
    schedule = await book(api, agent_id=await paid_agent(api, credit=0))
    firing = await fire(cluster, api, schedule)
    as_scheduler = cluster.api("", cluster.env["WORKER_SHARED_SECRET"])
    [outcome] = (
        await as_scheduler.CollectOutcomes(CollectOutcomesRequest(run_ids=[firing.id]))
    ).outcomes
    await settle.settle(cluster.replicas[-1].service.db, {schedule.id}, {firing.id: outcome})
    assert (await get(api, schedule)).failure_count == 1
    assert len(await texts(cluster, api)) == 1


async def test_a_one_shot_that_fails_is_finished_with_one_message(model, cluster, api):
    model.respond = lambda request: refuse(400)
    schedule = await book(api, "in:10ms", agent_id=await paid_agent(api))
    assert outcomes(await settled(api, schedule)) == [FAILED]
    assert (await get(api, schedule)).state == pb.SCHEDULE_STATE_FINISHED
    [text] = await texts(cluster, api)
    assert "will not run again unless you update it" in text


async def test_a_one_shot_moved_while_it_runs_fires_at_the_new_time(model, cluster, api):
    model.script(slow := stall("First."), say("Second."))
    schedule = await book(api, "in:10ms", agent_id=await paid_agent(api))
    await until(lambda: model.requests)
    moved = await update(api, schedule, when="in:1h")
    slow.then.set()
    await settled(api, schedule)
    assert await get(api, schedule) == moved
    assert moved.state == pb.SCHEDULE_STATE_ACTIVE
    await update(api, schedule, when="in:10ms")
    assert outcomes(await settled(api, schedule, 2)) == [SUCCEEDED, SUCCEEDED]


@pytest.mark.parametrize("reason", ["AGENT_NOT_FOUND", "USER_DISABLED", "NOT_A_MEMBER"])
async def test_a_schedule_that_can_no_longer_run_is_switched_off(model, cluster, api, reason):
    await api.PutChannel(channel={"id": "team"})
    await api.SetMembers(channel_id="team", user_ids=["user-1", "user-2"])
    schedule = await book(api, agent_id=await paid_agent(api), channel_id="team")
    if reason == "AGENT_NOT_FOUND":
        await api.DeleteAgent(id="analyst")
    elif reason == "USER_DISABLED":
        await api.DisableUser(user_id="user-1")
    else:
        await api.SetMembers(channel_id="team", user_ids=["user-2"])
    assert (await fire(cluster, api, schedule)).reason == reason
    [off] = (await api.ListSchedules()).schedules
    assert (off.state, off.state_reason) == (pb.SCHEDULE_STATE_DISABLED, reason)
    [text] = await texts(cluster, api, "" if reason == "NOT_A_MEMBER" else "team")
    assert "switched off" in text
    assert not model.requests
    await api.DeleteSchedule(id=schedule.id)


async def test_a_schedule_outlives_the_key_that_booked_it(model, cluster, api):
    agent = await paid_agent(api)
    made = await api.CreateKey(key={"user_id": "user-1"})
    schedule = await book(cluster.api(token=made.secret), agent_id=agent)
    await api.RevokeKey(id=made.key.id)
    await fire(cluster, api, schedule)
    await api.TriggerSchedule(id=schedule.id)
    found = await settled(api, schedule, 2)
    runs = [(await api.GetRun(id=firing.run_id)).run for firing in found]
    assert outcomes(found) == [SUCCEEDED, SUCCEEDED]
    assert {(run.user_id, run.unattended) for run in runs} == {("user-1", True)}
    timer, trigger = model.requests
    assert timer.tools == trigger.tools
    assert "write_file" in timer.tools


async def test_a_budget_is_never_overshot_and_is_no_failure(model, cluster, api):
    model.respond = lambda request: say("OK.", usage=(100, 4000))
    budget = {"amount_micros": 30_000, "period": pb.BUDGET_PERIOD_MONTH}
    schedule = await book(api, agent_id=await paid_agent(api, tools=[]), budget=budget)
    found = [await fire(cluster, api, schedule) for _ in range(8)]
    assert 0 < sum(firing.cost_micros for firing in found) <= 30_000
    assert outcomes(found)[-2:] == [pb.FIRING_OUTCOME_OVER_BUDGET] * 2
    assert sum("budget" in text for text in await texts(cluster, api)) == 1
    after = await get(api, schedule)
    assert (after.failure_count, after.run_count) == (0, outcomes(found).count(SUCCEEDED))


async def test_deleting_a_schedule_ends_its_run_and_leaves_nothing(model, cluster, api):
    model.script(stall())
    schedule = await book(api, "in:10ms", agent_id=await paid_agent(api))
    await until(lambda: model.requests)
    [firing] = await firings(api, schedule)
    await api.DeleteSchedule(id=schedule.id)
    assert (await cluster.ended(firing.id)).reason in ("SCHEDULE_DELETED", "GRANT_REVOKED")
    await until(lambda: cluster.sql.fetchval("SELECT count(*) = 0 FROM scheduler.firings"))


async def test_old_firings_expire_but_the_newest_stays(cluster):
    await cluster.start(SMALLHOURS_FIRING_RETENTION="0.0003h")
    api = cluster.api()
    schedule = await book(api)
    *_, newest = [await fire(cluster, api, schedule) for _ in range(3)]
    await cluster.sql.execute("UPDATE scheduler.firings SET end_time = now() - interval '1 day'")

    async def expired():
        return [firing.id for firing in await firings(api, schedule)] == [newest.id]

    await until(expired)


async def test_firings_page_newest_first(cluster, api):
    schedule = await book(api)
    fired = [(await fire(cluster, api, schedule)).id for _ in range(3)]
    first = await api.ListFirings(schedule_id=schedule.id, page_size=2)
    rest = await api.ListFirings(schedule_id=schedule.id, page_token=first.next_page_token)
    assert [firing.id for firing in (*first.firings, *rest.firings)] == fired[::-1]
    assert not rest.next_page_token


async def test_a_batch_of_the_longest_prompts_gets_through(cluster):
    await cluster.start(SMALLHOURS_MAX_ENABLED_PER_USER="200")
    api = cluster.api()
    booked = await asyncio.gather(*(book(api, prompt="🌙" * 16_000) for _ in range(140)))
    await make_due(cluster, *booked, ago=timedelta(seconds=1))
    done = "SELECT count(*) = 140 FROM scheduler.firings WHERE outcome = $1"
    await until(lambda: cluster.sql.fetchval(done, SUCCEEDED))


async def test_outcomes_count_in_firing_order_whichever_is_collected_first(cluster, api):
    schedule = await book(api)
    earlier, later = sorted([new_id(), new_id()])
    await cluster.stop("scheduler")
    await cluster.sql.executemany(
        """INSERT INTO scheduler.firings (schedule_id, id, user_id, due_time)
           VALUES ($1, $2, 'user-1', clock_timestamp())""",
        [(schedule.id, earlier), (schedule.id, later)],
    )
    collected = {later: Outcome(state=runs_pb2.RUN_STATE_FAILED)}
    failures = "SELECT failure_count FROM scheduler.schedules"
    async with lifecycle.running(app.NAME, cluster.env, app.MIGRATIONS) as service:
        await settle.settle(service.db, {schedule.id}, collected)
        assert await cluster.sql.fetchval(failures) == 0
        collected[earlier] = Outcome(state=runs_pb2.RUN_STATE_SUCCEEDED)
        await settle.settle(service.db, {schedule.id}, collected)
    assert await cluster.sql.fetchval(failures) == 1


async def test_a_grant_is_dead_once_its_firing_has_settled(cluster, api):
    schedule = await book(api)
    firing = await fire(cluster, api, schedule)
    claims = {"user_id": "user-1", "schedule_id": schedule.id, "expire_time": int(time.time()) + 60}
    minted = await cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"]).MintGrants(
        claims=[claims | {"run_id": run_id} for run_id in (firing.id, new_id())]
    )
    verdicts = (await api.VerifyGrants(tokens=minted.tokens)).verdicts
    assert verdicts == [grants_pb2.VERDICT_REVOKED, grants_pb2.VERDICT_VALID]
