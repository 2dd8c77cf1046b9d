"""Caps, and who goes first when they bind."""

import asyncio
import contextlib

import pytest

from smallhours.runner.v1 import runs_pb2 as pb
from smallhours.service import ids
from smallhours_runner.runs import queue
from tests.harness import until
from tests.harness.databases import reading_at_most
from tests.harness.model import say, stall
from tests.harness.waiting import until_blocked_by

RUN_ELSEWHERE = """INSERT INTO runner.runs (id, state, lease, lease_until, user_id, agent_id,
                                         channel_id, time_zone, prompt)
    SELECT gen_random_uuid(), 2, 1, now() + '1h', 'user-2', '', '', '', ''
    FROM generate_series(1, $1)"""


def asked(model):
    """The prompts that reached the model, by their marker, in order."""
    return [request.text.rpartition("marker ")[2].split()[0] for request in model.requests]


async def states(cluster):
    rows = await cluster.sql.fetch("SELECT state, count(*) FROM runner.runs GROUP BY 1")
    return dict(rows)


@contextlib.asynccontextmanager
async def slow_handoff(cluster, runner, run_id, handoff):
    """An uncommitted twin holds the handoff up, after it has counted the slot as free."""
    async with cluster.sql.acquire() as conn:
        await conn.execute(
            f"""BEGIN; INSERT INTO runner.runs (id, state, user_id, agent_id, channel_id, time_zone,
                prompt) VALUES ('{run_id}', 1, '', '', '', '', '')"""
        )
        handing = asyncio.create_task(runner.HandOff(handoffs=[handoff]))
        await until_blocked_by(conn, cluster.sql)
        yield
        await conn.execute("ROLLBACK")
    await handing


async def test_caps_hold_across_replicas(model, cluster, sweep, equip):
    cluster.env |= {"SMALLHOURS_MAX_RUNS_PER_USER": "2", "SMALLHOURS_MAX_RUNS": "5"}
    replicas = [await cluster.start("grants", "runner"), await cluster.start("runner")]
    users = [f"user-{n}" for n in range(4)]
    await equip(*users)
    most = {"all": 0, "user": 0}

    async def respond(_request):
        rows = await cluster.sql.fetch(
            "SELECT count(*) FROM runner.runs WHERE state = 2 GROUP BY user_id"
        )
        most["all"] = max(most["all"], sum(row[0] for row in rows))
        most["user"] = max(most["user"], *(row[0] for row in rows))
        await full.wait()
        return say("Done.")

    model.respond, full = respond, asyncio.Event()
    firings = [await sweep.firing(user, "helper") for user in users for _ in range(6)]
    await asyncio.gather(
        *(
            sweep.runner.on("runner", replicas[n % 2].channel).HandOff(handoffs=[handoff])
            for n, (_, handoff) in enumerate(firings)
        )
    )
    await until(lambda: most["all"] >= 5)
    full.set()
    for run_id, _ in firings:
        assert (await cluster.ended(run_id, "")).state == pb.RUN_STATE_SUCCEEDED
    assert most == {"all": 5, "user": 2}


@pytest.mark.parametrize("cap", ["SMALLHOURS_MAX_RUNS", "SMALLHOURS_MAX_RUNS_PER_USER", "agent"])
async def test_a_slow_replica_holds_up_no_other_and_loses_the_last_slot(
    cap, model, cluster, sweep, equip
):
    cluster.env |= {} if cap == "agent" else {cap: "1"}
    slow, quick = await cluster.start("grants", "runner"), await cluster.start("runner")
    await equip(max_concurrent_runs=int(cap == "agent"))
    model.script(working := stall("Working."))
    (late_id, late), (_, prompt) = [await sweep.firing(agent="helper") for _ in range(2)]
    async with slow_handoff(cluster, sweep.runner.on("runner", slow.channel), late_id, late):
        await sweep.runner.on("runner", quick.channel).HandOff(handoffs=[prompt])
        await until(lambda: model.requests)
    assert await states(cluster) == {pb.RUN_STATE_QUEUED: 1, pb.RUN_STATE_RUNNING: 1}
    working.then.set()
    assert (await cluster.ended(late_id)).state == pb.RUN_STATE_SUCCEEDED
    assert not await cluster.sql.fetchval("SELECT count(*) FROM runner.slot_claims")


async def test_a_run_that_a_slow_replica_is_leasing_holds_up_none_behind_it(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS_PER_REPLICA="1")
    await equip()
    model.script(working := stall("Working."))
    _, first, second = [await sweep.fire(agent="helper") for _ in range(3)]
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("SELECT FROM runner.runs WHERE id = $1 FOR NO KEY UPDATE", first)
        working.then.set()
        assert (await cluster.ended(second)).state == pb.RUN_STATE_SUCCEEDED
    assert (await cluster.ended(first)).state == pb.RUN_STATE_SUCCEEDED


async def test_attended_runs_still_go_first_after_losing_a_race(model, cluster, sweep, equip):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="3")
    api = await equip()
    model.respond = lambda _request: stall("Working.")
    await cluster.sql.execute(RUN_ELSEWHERE, 3)
    for _ in range(3):
        await sweep.fire(agent="helper", prompt="marker backlog")
        await api.StartRun(agent_id="helper", prompt="marker attended")
    # A replica that is still committing takes one of three slots that the runner sees free.
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("SELECT pg_advisory_xact_lock(hashtext('runner.slots'))")
        await cluster.sql.execute("DELETE FROM runner.runs WHERE state = 2")
        await until_blocked_by(conn, cluster.sql)
        await conn.execute(RUN_ELSEWHERE, 1)
    await until(lambda: len(model.requests) == 2)
    assert asked(model) == ["attended"] * 2


@pytest.mark.parametrize("cap", ["SMALLHOURS_MAX_RUNS_PER_USER", "agent"])
async def test_a_slot_freed_in_the_middle_of_a_round_goes_to_an_attended_run(
    cap, model, cluster, sweep, equip
):
    cluster.env |= {} if cap == "agent" else {cap: "1"}
    await cluster.start("grants", "runner")
    api = await equip(max_concurrent_runs=int(cap == "agent"))
    await cluster.sql.execute(RUN_ELSEWHERE, 1)
    await cluster.sql.execute("UPDATE runner.runs SET user_id = 'user-1', agent_id = 'helper'")
    await sweep.fire(agent="helper", prompt="marker backlog")
    await api.StartRun(agent_id="helper", prompt="marker attended")
    # The runner looks up agents after it has counted the slot as taken.
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("LOCK runner.agents")
        await until_blocked_by(conn, cluster.sql)
        await conn.execute("DELETE FROM runner.runs WHERE state = 2")
    await until(lambda: len(model.requests) == 2)
    assert asked(model) == ["attended", "backlog"]


async def test_a_handoff_leaves_a_replicas_last_slot_to_a_queued_attended_run(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS_PER_REPLICA="1")
    api = await equip()
    model.script(working := stall("Working."))
    await sweep.fire(agent="helper")
    await until(lambda: model.requests)
    attended = (await api.StartRun(agent_id="helper", prompt="Hello")).run.id
    # The runner has seen the slot come free, and has yet to lease it.
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("LOCK runner.agents")
        working.then.set()
        await until_blocked_by(conn, cluster.sql)
        newcomer = await sweep.fire()
    first, second = await cluster.ended(attended), await cluster.ended(newcomer)
    assert first.end_time.ToMicroseconds() < second.start_time.ToMicroseconds()


async def test_a_user_who_is_over_a_lowered_cap_holds_up_no_other(cluster, sweep):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS_PER_USER="1")
    await cluster.sql.execute(RUN_ELSEWHERE, 2)
    assert (await cluster.ended(await sweep.fire())).state == pb.RUN_STATE_SUCCEEDED


async def test_a_full_agent_holds_up_no_other(model, cluster, sweep, equip):
    await cluster.start("grants", "runner")
    await equip(max_concurrent_runs=1)
    model.script(slow := stall("Working."))
    waiting = [await sweep.fire(agent="helper") for _ in range(30)]
    assert (await cluster.ended(await sweep.fire())).state == pb.RUN_STATE_SUCCEEDED
    assert await states(cluster) == {1: 29, 2: 1, 4: 1}
    slow.then.set()
    assert (await cluster.ended(waiting[-1])).state == pb.RUN_STATE_SUCCEEDED


async def test_attended_runs_go_first_and_users_take_turns(model, cluster, sweep, equip):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="1")
    await equip("user-1", "user-2", "user-3")
    model.script(slow := stall("Working."))
    await sweep.fire(agent="helper", prompt="marker blocker")
    await until(lambda: model.requests)
    backlog = [await sweep.fire(agent="helper", prompt="marker backlog") for _ in range(4)]
    await sweep.fire("user-2", "helper", prompt="marker other")
    await cluster.api("user-3").StartRun(agent_id="helper", prompt="marker attended")
    slow.then.set()
    await cluster.ended(backlog[-1])
    assert asked(model) == ["blocker", "attended", "backlog", "other", *["backlog"] * 3]


async def test_slots_that_come_free_together_are_shared_among_all_users(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="6")
    await equip(*(users := ["user-1", "user-2", "user-3"]))
    model.respond = lambda _request: stall("Working.")
    await cluster.sql.execute(RUN_ELSEWHERE, 6)
    for user in users * 5:
        await sweep.fire(user, "helper", prompt=f"marker {user}")
    await cluster.sql.execute(
        "DELETE FROM runner.runs WHERE id IN (SELECT id FROM runner.runs WHERE state = 2 LIMIT 2)"
    )
    await until(lambda: len(model.requests) == 2)
    await cluster.sql.execute("DELETE FROM runner.runs WHERE lease = 1")
    await until(lambda: len(model.requests) == 6)
    assert sorted(asked(model)) == sorted(users * 2)


async def test_users_take_turns_at_a_capped_agent_whatever_else_runs(model, cluster, equip):
    await cluster.start("grants", "runner")
    await equip("user-1", "user-2", max_concurrent_runs=1)
    model.script(*(answers := [stall("Working.") for _ in range(6)]))
    for user in ["user-1"] * 4 + ["user-2"] * 2:
        await cluster.api(user).StartRun(agent_id="helper", prompt=f"marker {user}")
    for before, answer in enumerate(answers):
        await until(lambda before=before: len(model.requests) > before)
        other = await cluster.api("user-3").StartRun(agent_id="reminder", prompt="Stand-up")
        await cluster.ended(other.run.id, "user-3")
        answer.then.set()
    assert asked(model) == ["user-1", "user-2", "user-1", "user-2", "user-1", "user-1"]


async def test_users_still_take_turns_after_an_agents_cap_is_lifted(model, cluster, sweep, equip):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="1")
    api = await equip("user-1", "user-2", max_concurrent_runs=1)
    model.script(working := stall("Working."))
    await api.StartRun(agent_id="helper", prompt="marker blocker")
    await until(lambda: model.requests)
    await equip()
    for user in ["user-1", "user-2"] * 2:
        await cluster.api(user).StartRun(agent_id="helper", prompt=f"marker {user}")
    working.then.set()
    await until(lambda: len(model.requests) == 5)
    assert asked(model) == ["blocker", *["user-2", "user-1"] * 2]


@pytest.mark.parametrize("plans", ["custom", "generic"])
async def test_finding_attended_runs_reads_none_of_the_backlog(plans, cluster):
    await cluster.sql.execute(
        """INSERT INTO runner.runs (id, schedule_id, state, user_id, agent_id, channel_id,
                                    time_zone, prompt)
           SELECT gen_random_uuid(), CASE WHEN n > 3 THEN gen_random_uuid() END, 1,
                  'user-' || n % 3, '', '', '', '' FROM generate_series(1, 20000) n;
           ANALYZE runner.runs"""
    )
    async with reading_at_most(cluster.sql, "runner", 100, plans) as conn:
        users = await queue.users_waiting(conn, False, "user-1", 200)
        heads = await queue.heads(conn, False, users, 25, [])
        assert [head["user_id"] for head in heads] == ["user-2", "user-0", "user-1"]


async def test_a_user_is_reached_behind_hundreds_who_wait_for_a_full_agent(cluster, sweep, equip):
    await cluster.start("grants", "runner")
    await equip(max_concurrent_runs=1)
    await cluster.sql.execute(RUN_ELSEWHERE, 1)
    await cluster.sql.execute(
        """UPDATE runner.runs SET agent_id = 'helper';
           INSERT INTO runner.runs (id, state, user_id, agent_id, channel_id, time_zone, prompt)
           SELECT gen_random_uuid(), 1, 'm' || n, 'helper', '', '', ''
           FROM generate_series(1, 450) n"""
    )
    for user in ("z", "m3", "m2", "a"):
        run = (await cluster.api(user).StartRun(agent_id="reminder", prompt="Stand-up")).run
        assert (await cluster.ended(run.id, user)).state == pb.RUN_STATE_SUCCEEDED


async def test_an_agent_that_another_replica_fills_hides_no_attended_run(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS_PER_USER="2")
    api = await equip("user-2", max_concurrent_runs=1)
    await api.PutAgent(agent={"id": "other"})
    model.respond = lambda _request: stall("Working.")
    await cluster.sql.execute(RUN_ELSEWHERE, 2)
    first, *_ = [
        await cluster.api("user-2").StartRun(agent_id=agent, prompt=f"marker {agent}")
        for agent in ("helper", "helper", "other")
    ]
    await sweep.fire("user-2", "other", prompt="marker backlog")
    async with cluster.sql.acquire() as conn, conn.transaction():
        await conn.execute("SELECT FROM runner.runs WHERE id = $1 FOR NO KEY UPDATE", first.run.id)
        await cluster.sql.execute("DELETE FROM runner.runs WHERE state = 2")
        await until(lambda: model.requests)
        assert asked(model) == ["other"]


async def test_a_handoff_and_the_queue_do_not_both_get_a_replicas_last_slot(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS_PER_REPLICA="1")
    api = await equip()
    model.script(working := stall("Working."))
    late_id, late = await sweep.firing(agent="helper")
    async with slow_handoff(cluster, sweep.runner, late_id, late):
        await api.StartRun(agent_id="helper", prompt="Hello")
        await until(lambda: model.requests)
    assert await states(cluster) == {pb.RUN_STATE_QUEUED: 1, pb.RUN_STATE_RUNNING: 1}
    working.then.set()
    assert (await cluster.ended(late_id)).state == pb.RUN_STATE_SUCCEEDED


async def test_a_run_that_waits_past_its_start_by_time_is_missed(model, cluster, sweep, equip):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="1")
    await equip()
    model.script(stall("Working."))
    await sweep.fire(agent="helper")
    run = await cluster.ended(await sweep.fire(within=1))
    assert (run.state, run.reason) == (pb.RUN_STATE_MISSED, "TOO_LATE")
    assert not run.HasField("start_time")


async def test_a_queued_run_keeps_its_grant_encrypted_and_checks_it_again(
    model, cluster, sweep, equip
):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="1")
    await equip()
    model.script(slow := stall("Working."))
    await sweep.fire(agent="helper")
    run_id, handoff = await sweep.firing(schedule_id=(schedule_id := ids.new_id()))
    await sweep.runner.HandOff(handoffs=[handoff])
    stored = await cluster.sql.fetchval("SELECT handoff FROM runner.runs WHERE id = $1", run_id)
    assert stored
    assert b"shg_" not in stored
    expire_time = handoff["due_micros"] // 10**6 + 3600
    await sweep.grants.RevokeGrants(schedule_ids=[schedule_id], expire_time=expire_time)
    slow.then.set()
    run = await cluster.ended(run_id)
    assert (run.reason, run.reply) == ("GRANT_REVOKED", "")
