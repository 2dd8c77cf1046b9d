import pytest

from smallhours import errors
from smallhours.service import ids
from smallhours_runner.runs.retention import Retention
from tests.harness.model import call, say

AT_ONCE = {"SMALLHOURS_RUN_RETENTION": "0.0000001h", "SMALLHOURS_EVENT_RETENTION": "0.0000001h"}


async def test_retention_keeps_last_results_live_runs_and_guards(model, cluster, sweep, equip):
    runner = await cluster.start("grants", "runner")
    api = await equip()
    model.script(say("Old."), say("Last."), call("finish_quietly"))
    schedule_id, runs = ids.new_id(), []
    for _ in range(3):
        runs.append(await cluster.ended(await sweep.fire(agent="helper", schedule_id=schedule_id)))
    assert runs[2].quiet
    await cluster.sql.execute("UPDATE runner.runs SET wait_until = now() - interval '1 day'")
    guard = await cluster.ended(await sweep.fire(agent="gone"))
    model.script(call("write_file", path="a.md", content="A"))
    parked = (await api.StartRun(agent_id="helper", prompt="Go.")).run
    async for reply in api.WatchRun(id=parked.id):
        if reply.event.HasField("parked"):
            break

    retention = Retention(runner.service.db, AT_ONCE)
    while await retention.step():
        pass

    assert {run.id for run in (await api.ListRuns()).runs} == {runs[1].id, guard.id, parked.id}
    assert (await api.GetRun(id=runs[1].id)).run.reply == "Last."
    with pytest.raises(errors.OutOfRange, match="retention"):
        [reply async for reply in api.WatchRun(id=runs[1].id)]
    await api.CancelRun(id=parked.id)
    assert any([r.event.HasField("parked") async for r in api.WatchRun(id=parked.id)])
