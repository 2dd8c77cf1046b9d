import secrets

import pytest
from standardwebhooks import Webhook

from smallhours import errors
from smallhours.runner.v1.runs_pb2 import RUN_STATE_SUCCEEDED
from tests.harness import until
from tests.harness.api import SERVICES
from tests.harness.cluster import SECRETS
from tests.harness.model import call, say, stall
from tests.security.world import define_agent
from tests.service.firing import reaches_the_others, settled_firing

JOB = {"agent_id": "analyst", "prompt": "Look it up"}


async def test_every_secret_rotates_one_service_at_a_time_with_no_failed_run(
    cluster, model, outside, rpcs, capsys
):
    api = cluster.api()
    await define_agent(cluster, outside)
    await api.AddCredit(pool="POOL_PURCHASED", amount_micros=10**9)
    await api.PutConnectorToken(connector_id="crm", token="the-users-token")
    hook = await api.CreateWebhook(webhook={"url": f"{outside.url}hook/"})
    schedule_id = (await api.CreateSchedule(schedule=JOB | {"when": "weekly"})).schedule.id

    async def restart(service):
        await cluster.stop(service)
        await cluster.start(service)
        await until(lambda: reaches_the_others(api))

    async def fire(meanwhile=None):
        """An unattended run that needs its grant and the user's token after `meanwhile`."""
        paused, asked = stall(), len(model.requests)
        paused.calls = (("crm__look", {}),)
        model.script(paused, say("Found."))
        run_id = (await api.TriggerSchedule(id=schedule_id)).firing.id
        await until(lambda: len(model.requests) > asked)
        if meanwhile:
            await meanwhile
        paused.then.set()
        assert (await cluster.ended(run_id)).state == RUN_STATE_SUCCEEDED
        assert outside.bearers.pop() == "the-users-token"
        await settled_firing(api, schedule_id)

    async def chat():
        model.script(call("list_schedules"), say("Listed."))
        run = await cluster.ended((await api.StartRun(**JOB)).run.id)
        assert run.state == RUN_STATE_SUCCEEDED
        assert schedule_id in model.requests[-1].results[0]

    old = {name: cluster.env[name] for name in SECRETS}
    new = {name: secrets.token_urlsafe(32) for name in SECRETS}
    for rings in ((old, new), (new, old), (new,)):
        cluster.env |= {name: ",".join(ring[name] for ring in rings) for name in SECRETS}
        for service in SERVICES:
            # A grant outlasts a restart of the others, until its key is dropped.
            if service == "runner" or (service, rings) == ("grants", (new,)):
                await restart(service)
                await fire()
            else:
                await fire(meanwhile=restart(service))
            await chat()
        if rings == (new, old):
            capsys.readouterr()
            await restart("runner")
            await until(lambda: "under the first connector key" in capsys.readouterr().out)

    await api.PostMessage(text="After the rotation")
    [(body, headers)] = await until(lambda: [d for d in outside.deliveries if b"rotation" in d[0]])
    Webhook(hook.secret).verify(body, headers)
    for name, call_with in (
        ("SMALLHOURS_MINT_SECRET", "MintGrants"),
        ("WORKER_SHARED_SECRET", "HandOff"),
        ("SMALLHOURS_RUNNER_SECRET", "ListSchedules"),
    ):
        with pytest.raises(errors.Unauthenticated):
            await getattr(cluster.api(token=old[name]), call_with)()
