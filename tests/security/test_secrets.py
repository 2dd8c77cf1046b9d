import asyncio
import re
import secrets

import aiohttp

from smallhours import errors
from smallhours.stack.ports import free_port
from smallhours.type.v1.access_pb2 import ROLE_ADMIN
from tests.harness import until
from tests.harness.cluster import SECRETS
from tests.harness.model import Reply, call, refuse, say
from tests.security.rpcs import discover
from tests.security.world import CONNECTOR_TOOLS, define_agent, dump, fill, populate
from tests.service.firing import reaches_the_others, settled_firing

ANY_CREDENTIAL = re.compile(r"sh[gk]_[\w-]{20}|whsec_\w{10}")


async def metrics(address):
    async with aiohttp.request("GET", f"http://{address}/metrics") as page:
        return await page.text()


async def test_no_secret_reaches_a_log_an_event_an_error_a_table_or_a_model(
    cluster, model, outside
):
    provider_key, discovery_token = (f"planted-{secrets.token_hex(16)}" for _ in range(2))
    cluster.env |= {"OPENAI_API_KEY": provider_key, "SMALLHOURS_LOG_LEVEL": "debug"}
    pages = {name: f"127.0.0.1:{free_port()}" for name in ("grants", "runner", "scheduler")}
    replicas = await asyncio.gather(
        *(cluster.spawn(name, SMALLHOURS_METRICS_ADDR=page) for name, page in pages.items())
    )
    rpcs, api = await discover(cluster), cluster.api()
    await until(lambda: reaches_the_others(api))
    await define_agent(cluster, outside, discovery_token)
    world = await populate(cluster, model, outside, "user-1")
    password = re.search(r":([^:@]+)@", cluster.env["SMALLHOURS_DATABASE_URL"])[1]
    planted = [provider_key, discovery_token, password, cluster.admin_key, *world.secrets]
    planted += [cluster.env[name] for name in SECRETS]

    # Connectors that quote their credential, then a provider that quotes its key.
    job, run_ids = {"agent_id": "analyst", "prompt": "Look it up"}, []
    schedule_id = (await api.CreateSchedule(schedule=job | {"when": "weekly"})).schedule.id
    model.script(Reply(calls=[(tool, {}) for tool in CONNECTOR_TOOLS]))
    model.script(refuse(401, f"Incorrect API key provided: {provider_key}"))
    run_ids.append((await api.TriggerSchedule(id=schedule_id)).firing.id)
    await settled_firing(api, schedule_id)
    assert len(model.requests[-1].results) == len(CONNECTOR_TOOLS)
    assert {bearer[:4] for bearer in outside.bearers} == {"conn", "shg_"}
    assert model.requests[-1].headers["authorization"] == f"Bearer {provider_key}"
    # A booking, made with the runner's secret.
    model.script(call("create_schedule", prompt="Again", when="weekly"), say("Booked."))
    run_ids.append((await api.StartRun(**job, approval_mode="APPROVAL_MODE_AUTO")).run.id)
    assert (await cluster.ended(run_ids[-1])).reply == "Booked."

    replies = [[reply async for reply in api.WatchRun(id=run_id)] for run_id in run_ids]
    for rpc in rpcs:
        if rpc.reads:
            for request in (rpc.request(), fill(rpc.request(), world.values | world.ids)):
                for caller in (world.callers[ROLE_ADMIN], cluster.api("")):
                    replies.append(await rpc.attempt(caller, request))
    # Each secret offered as a credential, whole and damaged, where it is not wanted.
    for secret in planted:
        for token in (secret, secret + "x"):
            caller = cluster.api("user-2", token)
            calls = caller.EnableUser(), caller.GetRun(), caller.GetSchedule()
            refusals = await asyncio.gather(
                *calls, caller.VerifyGrant(token=token + "x"), return_exceptions=True
            )
            assert all(isinstance(refusal, errors.Error) for refusal in refusals)
            replies += [refusal.status() for refusal in refusals]

    places = {
        "metrics": str([await metrics(page) for page in pages.values()]),
        "replies and events": str(replies),
        "model requests": str([request.body for request in model.requests]),
        "webhook deliveries": str(await until(lambda: outside.deliveries)),
        "tables": await dump(cluster),
    } | {f"{replica.name} log": replica.log.read_text() for replica in replicas}
    leaks = [
        (place, text[max(found.start() - 150, 0) : found.end()])
        for place, text in places.items()
        for pattern in (ANY_CREDENTIAL, *map(re.escape, planted))
        if (found := re.search(pattern, text))
    ]
    assert leaks == []
    assert all(places.values())
    assert not any(world.mark in text for place, text in places.items() if place.endswith("log"))
