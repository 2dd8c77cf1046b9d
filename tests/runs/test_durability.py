"""Streams, cancelling, parking, and runners that die."""

import asyncio
import signal

import pytest

from smallhours import errors
from smallhours.runner.v1 import runs_pb2 as pb
from tests.harness import until
from tests.harness.model import call, say, stall

WRITE = call("write_file", path="a.md", content="A")


async def start(api, **fields):
    return (await api.StartRun(agent_id="helper", prompt="Go.", **fields)).run.id


async def watch(api, run_id, after=0):
    return [reply.event async for reply in api.WatchRun(id=run_id, after_sequence=after)]


async def reach(api, run_id, kind):
    async for reply in api.WatchRun(id=run_id):
        if reply.event.WhichOneof("kind") == kind:
            return reply.event
    raise AssertionError(f"the run ended with no {kind} event")


async def test_watchers_on_any_replica_see_one_stream_from_any_point(model, cluster, equip):
    replicas = [await cluster.start("grants", "runner"), await cluster.start("runner")]
    api = await equip()
    words = " ".join(map(str, range(300)))
    model.script(WRITE, slow := stall(words))
    run_id = await start(api, approval_mode="APPROVAL_MODE_AUTO")
    watchers = [
        asyncio.create_task(watch(api.on("runner", replica.channel), run_id))
        for replica in replicas
    ]
    stalled = api.WatchRun(id=run_id)
    await anext(stalled)
    await reach(api, run_id, "text")
    slow.then.set()
    live, other = await asyncio.gather(*watchers)
    await stalled.aclose()
    assert live == other
    assert [event.sequence for event in live] == list(range(1, len(live) + 1))
    kinds = list(dict.fromkeys(event.WhichOneof("kind") for event in live))
    assert kinds == ["started", "tool_call", "tool_result", "text", "ended"]
    assert "".join(event.text.text for event in live) == live[-1].ended.reply == words
    for after in range(len(live) + 2):
        assert await watch(api, run_id, after) == live[after:]


async def test_cancel_works_in_every_state(model, cluster, equip):
    await cluster.start("grants", "runner", SMALLHOURS_MAX_RUNS="1")
    api = await equip()
    model.script(WRITE, stall("Half an answer"))
    await reach(api, parked := await start(api), "parked")
    await reach(api, running := await start(api), "text")
    queued = await start(api)
    for run_id in (queued, parked, running):
        await api.CancelRun(id=run_id)
        assert (await watch(api, run_id))[-1].ended.state == pb.RUN_STATE_CANCELLED
    done = await cluster.ended(await start(api))
    assert (await api.CancelRun(id=done.id)).run == done
    assert len(model.requests) == 3
    assert (await api.GetBalance()).purchased_held_micros == 0
    assert (await api.GetRun(id=running)).run.cost_micros > 0, "cancelling is no way to free tokens"


async def test_only_its_own_user_answers_a_parked_run_and_only_once(model, cluster, equip):
    await cluster.start("grants", "runner")
    api = await equip()
    model.script(WRITE, say("Written."))
    (pending,) = (await reach(api, run_id := await start(api), "parked")).parked.calls
    answer = {"run_id": run_id, "call_id": pending.call_id}
    with pytest.raises(errors.NotFound):
        await cluster.api("user-2").ResolveApproval(approve=True, **answer)
    with pytest.raises(errors.FailedPrecondition, match="ResolveApproval"):
        await api.SubmitToolResult(content="Done.", **answer)
    tries = [api.ResolveApproval(approve=True, **answer) for _ in range(5)]
    results = await asyncio.gather(*tries, return_exceptions=True)
    assert sum(isinstance(result, errors.FailedPrecondition) for result in results) == 4
    events = await watch(api, run_id)
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert sum(event.HasField("tool_result") for event in events) == 1
    assert events[-1].ended.reply == "Written."


async def test_a_parked_run_times_out(model, cluster, equip):
    await cluster.start("grants", "runner", SMALLHOURS_APPROVAL_TIMEOUT="200ms")
    api = await equip()
    model.script(WRITE)
    run = await cluster.ended(await start(api))
    assert (run.state, run.reason) == (pb.RUN_STATE_CANCELLED, "APPROVAL_TIMEOUT")


async def test_a_run_stops_at_its_schedules_time_limit(model, cluster, sweep, equip):
    await cluster.start("grants", "runner")
    await equip()
    model.script(stall("Thinking"))
    run = await cluster.ended(await sweep.fire(agent="helper", time_limit_seconds=1))
    assert (run.state, run.reason, run.reply) == (pb.RUN_STATE_FAILED, "TIME_LIMIT", "")


async def test_a_repeated_request_id_starts_one_run(cluster):
    await cluster.start("grants", "runner")
    api = cluster.api()
    tries = [api.StartRun(agent_id="reminder", prompt="Hi", request_id="r") for _ in range(4)]
    (run_id,) = {reply.run.id for reply in await asyncio.gather(*tries)}
    await cluster.ended(run_id)
    assert len((await api.ListMessages()).messages) == 2


async def test_a_killed_runners_run_is_interrupted_once_and_waiting_ones_survive(
    model, cluster, sweep, equip
):
    cluster.env |= {"SMALLHOURS_RUN_LEASE": "2s", "SMALLHOURS_MAX_RUNS": "1"}
    await cluster.start("grants")
    runner = await cluster.spawn("runner")
    api = await equip()
    model.script(WRITE, stall("Working"))
    (pending,) = (await reach(api, parked := await start(api), "parked")).parked.calls
    await reach(api, running := await sweep.fire(agent="helper"), "text")
    queued = await sweep.fire()
    balance = (await api.GetBalance()).purchased_micros
    await runner.stop()
    for _ in range(5):
        await cluster.stop("runner")
        await cluster.start("runner")
    run = await cluster.ended(running)
    assert (run.state, run.cost_micros) == (pb.RUN_STATE_INTERRUPTED, 0)
    assert (await cluster.ended(queued)).state == pb.RUN_STATE_SUCCEEDED
    assert len(model.requests) == 2
    after = await api.GetBalance()
    assert (after.purchased_micros, after.purchased_held_micros) == (balance, 0)
    await api.ResolveApproval(run_id=parked, call_id=pending.call_id, approve=True)
    assert (await cluster.ended(parked)).state == pb.RUN_STATE_SUCCEEDED


async def test_a_runner_that_lost_its_lease_neither_writes_nor_starts_a_tool(
    model, cluster, sweep, equip
):
    cluster.env["SMALLHOURS_RUN_LEASE"] = "2s"
    await cluster.start("grants")
    frozen = await cluster.spawn("runner")
    api = await equip()
    asked, thawed = asyncio.Event(), asyncio.Event()

    async def respond(_request):
        asked.set()
        await thawed.wait()
        return WRITE

    model.respond = respond
    run_id = await sweep.fire(agent="helper", approved_tools=["write_file"])
    await asked.wait()
    frozen.process.send_signal(signal.SIGSTOP)
    api = api.on("runner", (await cluster.start("runner")).channel)
    before = await watch(api, run_id)
    assert before[-1].ended.state == pb.RUN_STATE_INTERRUPTED
    thawed.set()
    frozen.process.send_signal(signal.SIGCONT)
    frozen.process.terminate()  # it drains only once it has let go of the run
    assert await frozen.process.wait() == 0
    assert await watch(api, run_id) == before
    assert not (await api.ListFiles()).files
    assert not (await api.ListMessages()).messages
    assert (await api.GetBalance()).purchased_micros == 10_000_000


async def test_a_draining_runner_finishes_its_turn_and_takes_no_new_one(
    model, cluster, sweep, equip
):
    await cluster.start("grants")
    runner = await cluster.start("runner", SMALLHOURS_DRAIN_TIME="60s")
    await equip()
    model.script(slow := stall("Nearly done."))
    running = await sweep.fire(agent="helper")
    await until(lambda: model.requests)
    stopping = asyncio.create_task(runner.stop())

    async def is_draining():
        return not await runner.is_healthy()

    await until(is_draining)
    late = await sweep.fire()
    slow.then.set()
    await stopping
    state = "SELECT state FROM runner.runs WHERE id = $1"
    assert await cluster.sql.fetchval(state, running) == pb.RUN_STATE_SUCCEEDED
    assert await cluster.sql.fetchval(state, late) == pb.RUN_STATE_QUEUED


async def test_a_call_that_a_shutdown_cuts_off_costs_nothing(model, cluster, sweep, equip):
    await cluster.start("grants")
    runner = await cluster.start("runner", SMALLHOURS_DRAIN_TIME="50ms")
    api = await equip()
    before = await api.GetBalance()
    model.script(stall("Half an answer"))
    run_id = await sweep.fire(agent="helper")
    await until(lambda: cluster.sql.fetchval("SELECT count(*) FROM runner.events"))
    await runner.stop()
    await cluster.start("runner")
    run = await cluster.ended(run_id)
    assert (run.state, run.cost_micros) == (pb.RUN_STATE_INTERRUPTED, 0)
    assert await api.GetBalance() == before


async def test_with_grants_away_a_run_waits_before_its_next_tool(model, cluster, sweep, equip):
    await cluster.start("grants", "runner")
    api = await equip()

    async def respond(request):
        if request.results:
            return say("Written.")
        await cluster.stop("grants")
        return WRITE

    model.respond = respond
    run_id = await sweep.fire(agent="helper", approved_tools=["write_file"])
    await until(lambda: cluster.sql.fetchval("SELECT cost_micros FROM runner.runs"))
    assert await cluster.sql.fetchval("SELECT count(*) FROM runner.files") == 0
    await cluster.start("grants")
    await until(lambda: cluster.sql.fetchval("SELECT end_time FROM runner.runs"))
    assert (await cluster.ended(run_id)).reply == "Written."
    assert (await api.GetFile(path="a.md")).content == b"A"
