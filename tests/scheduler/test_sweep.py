import asyncio
import math
from datetime import timedelta

import grpc
import pytest

from smallhours import errors
from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours.stack.ports import free_port
from smallhours.type.v1 import cause_pb2
from smallhours_scheduler import settle
from tests.harness import until
from tests.scheduler.steps import (
    book,
    fire,
    firings,
    get,
    make_due,
    settled,
    sweep_once,
    texts,
)

SUCCEEDED, MISSED = pb.FIRING_OUTCOME_SUCCEEDED, pb.FIRING_OUTCOME_MISSED
PENDING = pb.FIRING_OUTCOME_PENDING


async def book_many(cluster, users):
    wanted = [
        {"name": str(n), "agent_id": "reminder", "prompt": "Stand-up", "when": "0 9 1 1 *"}
        for n in range(20)
    ]
    calls = [
        cluster.api(f"user-{n}").ApplySchedules(set_name="herd", schedules=wanted)
        for n in range(users)
    ]
    return [change.schedule for reply in await asyncio.gather(*calls) for change in reply.changes]


async def assert_each_fired_once(cluster, count):
    done = "SELECT count(*) >= $1 FROM scheduler.firings WHERE outcome > 2"
    await until(lambda: cluster.sql.fetchval(done, count))
    tally = "SELECT count(*), count(DISTINCT schedule_id) FROM "
    for table in (
        f"scheduler.firings WHERE outcome = {SUCCEEDED}",
        "runner.runs",
        "runner.messages",
    ):
        assert tuple(await cluster.sql.fetchrow(tally + table)) == (count, count)


async def test_three_schedulers_fire_each_of_many_due_schedules_once(cluster):
    await cluster.start("grants", "runner")
    await cluster.spawn("scheduler", "scheduler", "scheduler")
    # More than two full batches, so that all three have something to race for.
    await make_due(cluster, *await book_many(cluster, 125))
    await assert_each_fired_once(cluster, 2500)


async def test_killing_a_scheduler_between_claim_and_handoff_loses_nothing(cluster):
    await cluster.start(SMALLHOURS_SWEEP="off")
    await make_due(cluster, *await book_many(cluster, 50))
    # A grants address that never answers holds the sweep between its claim and its handoff.
    connections = []
    async with await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1") as mute:
        address = f"127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        sweep = await cluster.command("scheduler", "sweep", env={"SMALLHOURS_GRANTS_ADDR": address})
        try:
            await until(lambda: cluster.sql.fetchval("SELECT count(*) FROM scheduler.firings"))
        finally:
            sweep.kill()
            await sweep.communicate()
            for connection in connections:
                connection.close()
    assert await cluster.sql.fetchval("SELECT count(*) FROM runner.runs") == 0
    await assert_each_fired_once(cluster, 1000)


async def test_after_the_runner_was_down_only_the_latest_occurrence_runs(cluster, api):
    schedule = await book(api, grace={"seconds": 600})
    await cluster.stop("runner")
    for claimed, minutes in enumerate((50, 35, 20, 5), 1):
        await make_due(cluster, schedule)

        async def was_claimed(claimed=claimed):
            return len(await firings(api, schedule)) == claimed

        await until(was_claimed)
        await cluster.sql.execute(
            """UPDATE scheduler.firings SET start_by_time = start_by_time - $1::interval,
                   create_time = create_time - $1::interval
               WHERE id = (SELECT max(id) FROM scheduler.firings)""",
            timedelta(minutes=minutes),
        )
    status = await api.GetSweepStatus()
    assert (status.sweeper_alive, status.handoff_backlog) == (True, 4)

    async def warns():
        return any("stuck" in text for text in (await api.GetSchedule(id=schedule.id)).warnings)

    await until(warns)
    await cluster.start("runner")
    assert [f.outcome for f in await settled(api, schedule)] == [MISSED] * 3 + [SUCCEEDED]
    assert await texts(cluster, api) == ["Stand-up"]
    assert (await get(api, schedule)).failure_count == 0


async def test_pausing_stops_a_firing_that_has_not_started(cluster, api):
    schedule = await book(api)
    await cluster.stop("runner")
    await make_due(cluster, schedule)
    await until(lambda: firings(api, schedule))
    await api.PauseSchedule(id=schedule.id)
    await cluster.start("runner")
    [firing] = await settled(api, schedule)
    assert (firing.outcome, firing.reason) == (pb.FIRING_OUTCOME_CANCELLED, "SCHEDULE_PAUSED")
    assert await texts(cluster, api) == []


async def test_replies_warn_until_a_sweep_runs_and_again_once_it_is_overdue(cluster):
    await cluster.start(SMALLHOURS_SWEEP="off")
    api = cluster.api()
    schedule = await book(api)
    assert "No sweep has ever run" in (await api.ListSchedules()).warnings[0]
    await make_due(cluster, schedule)
    sweep = await cluster.command("scheduler", "sweep", "--once")
    _, said = await sweep.communicate()
    assert sweep.returncode == 0, said
    assert [firing.outcome for firing in await settled(api, schedule)] == [SUCCEEDED]

    async def go_back(minutes):
        await cluster.sql.execute(
            "UPDATE scheduler.sweeps SET expect_time = expect_time - $1::interval",
            timedelta(minutes=minutes),
        )
        return await api.GetSweepStatus()

    assert not (await go_back(6)).warnings
    last = (await go_back(6)).last_sweep_time.ToDatetime().strftime("%FT%TZ")

    async def warns():
        return (await api.GetSchedule(id=schedule.id)).warnings

    assert last in (await until(warns))[0]
    assert last in (await api.ListSchedules()).warnings[0]
    new = {"agent_id": "reminder", "prompt": "Lunch", "when": "daily"}
    assert last in (await api.CreateSchedule(schedule=new)).warnings[0]


async def test_the_sweep_refuses_to_start_without_its_secret(cluster):
    sweep = await cluster.command("scheduler", "sweep", "--once", env={"WORKER_SHARED_SECRET": ""})
    _, said = await sweep.communicate()
    assert sweep.returncode == 1
    assert b"WORKER_SHARED_SECRET is not set" in said


async def test_a_sweep_with_the_wrong_secret_says_so_and_claims_nothing(cluster):
    await cluster.start(SMALLHOURS_SWEEP="off")
    api = cluster.api()
    schedule = await book(api)
    await make_due(cluster, schedule)
    wrong = {"WORKER_SHARED_SECRET": "x" * 43}
    sweep = await cluster.command("scheduler", "sweep", "--once", env=wrong)
    _, said = await sweep.communicate()
    assert sweep.returncode == 1
    assert b"WORKER_SHARED_SECRET is wrong" in said
    assert not await firings(api, schedule)
    assert not (await api.GetSweepStatus()).sweeper_alive


async def test_a_trigger_and_a_failed_handoff_do_not_wait_for_a_herd(cluster, monkeypatch):
    monkeypatch.setattr(settle, "_MAX_YIELD", math.inf)
    expect, step = settle.Settler.expect, settle.Settler.step

    async def in_an_endless_herd(settler):
        expect(settler, 10**6)
        return await step(settler)

    monkeypatch.setattr(settle.Settler, "step", in_an_endless_herd)
    await cluster.start(SMALLHOURS_SWEEP="off")
    api = cluster.api()
    triggered, failed = await book(api, prompt="Triggered"), await book(api, prompt="Failed")
    await api.TriggerSchedule(id=triggered.id)
    await make_due(cluster, failed)
    with pytest.raises(grpc.aio.AioRpcError):
        await sweep_once(cluster, SERVER_INTERNAL_URL=f"127.0.0.1:{free_port()}")

    async def both_ran():
        return sorted(await texts(cluster, api)) == ["Failed", "Triggered"]

    await until(both_ran)
    assert [firing.outcome for firing in await firings(api, triggered)] == [PENDING]


async def test_pausing_records_the_occurrences_that_no_sweep_reached(cluster):
    await cluster.start(SMALLHOURS_SWEEP="off")
    api = cluster.api()
    schedule = await book(api, "*/15 * * * *")
    await cluster.sql.execute(
        "UPDATE scheduler.schedules SET next_run_time = next_run_time - interval '10 hours'"
    )
    await api.PauseSchedule(id=schedule.id)
    [firing] = await firings(api, schedule)
    # One more if a quarter of an hour turned since the booking.
    assert (firing.outcome, firing.count) in ((MISSED, 40), (MISSED, 41))


@pytest.mark.parametrize("agent_id", ["", "reminder"])
async def test_a_hold_stops_firing_until_it_is_released(cluster, agent_id):
    await cluster.start(SMALLHOURS_SWEEP="off")
    api = cluster.api()
    held, other = await book(api), await book(api, agent_id="competitor-watch")
    await api.HoldFiring(hold={"agent_id": agent_id, "note": "Provider outage"})
    await make_due(cluster, held, other)
    await sweep_once(cluster)
    assert not await firings(api, held)
    assert bool(await firings(api, other)) == bool(agent_id)
    assert "Provider outage" in (await api.GetSchedule(id=held.id)).warnings[-1]
    with pytest.raises(errors.FailedPrecondition, match="on hold"):
        await api.TriggerSchedule(id=held.id)
    await api.ReleaseFiring(agent_id=agent_id)
    await sweep_once(cluster)
    assert [firing.outcome for firing in await settled(api, held)] == [SUCCEEDED]


async def test_an_admin_resumes_what_one_cause_switched_off_as_far_as_slots_allow(cluster):
    await cluster.start(SMALLHOURS_MAX_ENABLED_PER_USER="2")
    api, cause = cluster.api(), cause_pb2.CAUSE_PROVIDER
    for reason in (cause, cause, cause_pb2.CAUSE_OWNER):
        await cluster.sql.execute(
            """UPDATE scheduler.schedules SET state = 3, state_cause = $2, next_run_time = NULL
               WHERE id = $1""",
            (await book(api)).id,
            reason,
        )
    await book(api)
    for dry_run, active in ((True, 1), (False, 2)):
        reply = await cluster.api("").ResumeSchedules(cause=cause, dry_run=dry_run)
        assert (reply.resumed, reply.left_off) == (1, 1)
        assert len((await api.ListSchedules(state=pb.SCHEDULE_STATE_ACTIVE)).schedules) == active


async def test_other_calls_are_served_while_a_year_of_many_rules_is_caught_up(cluster):
    await cluster.start(SMALLHOURS_SWEEP="off")
    [schedule, *_] = await book_many(cluster, 25)
    # No two share a due time, so none can share the counting.
    await cluster.sql.execute(
        """UPDATE scheduler.schedules SET "when" = '*/15 * * * *', time_zone = 'Europe/Berlin',
           next_run_time = now() - interval '1 year' - random() * interval '1 day'"""
    )
    sweep = asyncio.create_task(sweep_once(cluster))
    claiming = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                  AND state = 'idle in transaction' AND query LIKE '%OF s SKIP LOCKED'"""
    served_meanwhile = 0
    while not sweep.done():
        before = await cluster.sql.fetchval(claiming)
        await get(cluster.api(schedule.user_id), schedule)
        served_meanwhile += before and await cluster.sql.fetchval(claiming)
    await sweep
    assert served_meanwhile
    missed = "SELECT count(*) FROM scheduler.firings WHERE count > 35000"
    assert await cluster.sql.fetchval(missed) == 500


async def test_erasing_a_user_carries_on_by_itself_and_spares_others(cluster, api):
    leaver = cluster.api("user-leaving")
    schedule = await book(leaver, prompt="My secret plan")
    await leaver.TriggerSchedule(id=schedule.id, request_id="kept-for-a-day")
    await fire(cluster, leaver, schedule)
    kept = await book(api)
    first = await cluster.api("").EraseUser(user_id="user-leaving")
    assert not first.done
    await cluster.stop("scheduler")
    await cluster.start("scheduler")
    await until(lambda: cluster.sql.fetchval("SELECT user_id IS NULL FROM scheduler.erasures"))
    again = await cluster.api("").EraseUser(user_id="user-leaving")
    assert (again.done, again.pseudonym) == (True, first.pseudonym)
    tables = await cluster.sql.fetch(
        """SELECT schemaname || '.' || tablename FROM pg_tables
           WHERE schemaname IN ('scheduler', 'runner', 'grants')"""
    )
    for [table] in tables:
        rows = " ".join(row[0] for row in await cluster.sql.fetch(f"SELECT t::text FROM {table} t"))
        for word in ("user-leaving", "My secret plan"):
            assert word not in rows, table
            assert word.encode().hex() not in rows, table
    assert await get(api, kept) == kept
