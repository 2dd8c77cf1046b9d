"""A user who owns one of everything, and requests that are valid because they name those things."""

import re
import time
from dataclasses import dataclass

from smallhours.runner.v1 import agents_pb2, credits_pb2, runs_pb2
from smallhours.service.ids import new_id
from smallhours.type.v1 import access_pb2, cause_pb2
from tests.harness import until
from tests.harness.model import NAME, Reply, stall
from tests.security.outside import TOOLS

CONNECTORS = {"crm": agents_pb2.CONNECTOR_AUTH_USER_TOKEN, "host": agents_pb2.CONNECTOR_AUTH_GRANT}
CONNECTOR_TOOLS = [f"{connector}__{tool['name']}" for connector in CONNECTORS for tool in TOOLS]


@dataclass
class World:
    user: str
    # In all of the user's text.
    mark: str
    # The user's objects, by the name of the field that would hold each.
    ids: dict
    # Other valid values, by `field` or `Message.field`.
    values: dict
    # A caller of each role that acts for the user.
    callers: dict
    secrets: list


async def define_agent(cluster, outside, discovery_token=""):
    admin = cluster.api("")
    for name, auth in CONNECTORS.items():
        await admin.PutConnector(
            connector={"id": name, "url": f"{outside.url}mcp", "auth": auth},
            read_tools=[tool["name"] for tool in TOOLS],
            discovery_token=discovery_token,
        )
    await admin.PutTool(
        tool={"name": "pick", "executor": "EXECUTOR_CLIENT", "effect": "EFFECT_READ"}
    )
    tools = ["create_schedule", "list_schedules", "write_file", "pick", *CONNECTOR_TOOLS]
    await admin.PutAgent(agent={"id": "analyst", "instructions": "Be brief.", "tools": tools})


async def mint(cluster, user, schedule_id, run_id):
    claims = {"user_id": user, "schedule_id": schedule_id, "run_id": run_id}
    scheduler = cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"])
    reply = await scheduler.MintGrants(claims=[claims | {"expire_time": int(time.time()) + 600}])
    return reply.tokens[0]


async def populate(cluster, model, outside, user):
    """Leaves the user with an unattended run under way and an attended one parked."""
    api, mark = cluster.api(user), f"words-of-{user}"
    key = await api.CreateKey(key={"name": mark})
    service_key = await api.CreateKey(key={"role": "ROLE_SERVICE"})
    await api.AddCredit(pool="POOL_PURCHASED", amount_micros=10**9, reason=mark)
    token = f"connector-token-{new_id()}"
    await api.PutConnectorToken(connector_id="crm", token=token)
    channel_id = (await api.CreateChannel(name=mark)).channel.id
    here = {"channel_id": channel_id}
    hook_path = f"webhook-path-{new_id()}"
    hook = await api.CreateWebhook(webhook={"url": f"{outside.url}hook/{hook_path}", **here})
    for place in ({}, here):
        await api.PostMessage(text=mark, **place)
        await api.PutFile(path="notes.md", content=mark.encode(), **place)

    job = {"agent_id": "analyst", "prompt": mark, "labels": {"topic": mark}, **here}
    model.script(Reply(calls=(("write_file", {"path": "a.md", "content": mark}), ("pick", {}))))
    run_id = (await api.StartRun(**job)).run.id

    async def pending():
        return (await api.GetRun(id=run_id)).run.pending_calls

    calls = {call.kind: call.call_id for call in await until(pending)}

    model.script(stall(mark))
    asked = len(model.requests)
    schedule_id = (await api.CreateSchedule(schedule=job | {"when": "weekly"})).schedule.id
    firing_id = (await api.TriggerSchedule(id=schedule_id)).firing.id
    await until(lambda: len(model.requests) > asked)
    grant = await mint(cluster, user, schedule_id, firing_id)

    runner = cluster.api(user, cluster.env["SMALLHOURS_RUNNER_SECRET"]).with_headers(
        x_smallhours_run=run_id, x_smallhours_agent="analyst", x_smallhours_channel=channel_id
    )
    ids = {
        **here,
        "user_id": user,
        "key_id": key.key.id,
        "run_id": run_id,
        "schedule_id": schedule_id,
        "webhook_id": hook.webhook.id,
    }
    values = _plain_values(outside) | {
        "ResolveApprovalRequest.call_id": calls[runs_pb2.PENDING_KIND_APPROVAL],
        "SubmitToolResultRequest.call_id": calls[runs_pb2.PENDING_KIND_CLIENT_TOOL],
        "VerifyGrantRequest.token": grant,
        "tokens": grant,
        "firing_id": firing_id,
    }
    callers = {
        access_pb2.ROLE_ADMIN: api,
        access_pb2.ROLE_SERVICE: cluster.api(user, service_key.secret),
        access_pb2.ROLE_USER: cluster.api("", key.secret),
        access_pb2.ROLE_GRANT: cluster.api("", grant),
        access_pb2.ROLE_RUNNER: runner,
    }
    secrets = [key.secret, service_key.secret, token, hook.secret, hook_path, grant]
    return World(user, mark, ids, values, callers, secrets)


async def dump(cluster):
    """Every row, with bytes as the text they may hold."""
    tables = await cluster.sql.fetch(
        "SELECT schemaname, tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_)'"
    )
    return str([await cluster.sql.fetch(f"TABLE {schema}.{table}") for schema, table in tables])


def _plain_values(outside):
    now = int(time.time())
    return {
        **dict.fromkeys(["name", "prompt", "text", "reason", "reference", "period"], "plain"),
        **dict.fromkeys(["set_name", "pseudonym", "token", "Notice.id", "kind"], "plain"),
        "Schedule.budget": None,
        "agent_id": "analyst",
        "Hold.agent_id": "spare",
        "ReleaseFiringRequest.agent_id": "spare",
        "Agent.id": "spare",
        "DeleteAgentRequest.id": "spare",
        "connector_id": "crm",
        "Connector.id": "spare",
        "DeleteConnectorRequest.id": "spare",
        "Connector.url": f"{outside.url}mcp",
        "Webhook.url": f"{outside.url}hook/plain",
        "DeleteToolRequest.name": "plain",
        "executor": agents_pb2.EXECUTOR_CLIENT,
        "Price.model": NAME,
        "DeletePriceRequest.model": NAME,
        "path": "notes.md",
        "when": "weekly",
        "time_zone": "UTC",
        "pool": credits_pb2.POOL_PURCHASED,
        "amount_micros": 10**6,
        "cause": cause_pb2.CAUSE_PROVIDER,
        "GrantClaims.expire_time": now + 600,
        "RevokeGrantsRequest.expire_time": now + 600,
        "due_micros": now * 10**6,
        "start_by_micros": (now + 600) * 10**6,
        "time_limit_seconds": 60,
    }


def fill(message, values):
    """Sets each field that `values` has a value for. An `id` is that of its message's noun."""
    kind = message.DESCRIPTOR.name
    for field in message.DESCRIPTOR.fields:
        name = field.name.replace("_ids", "_id")
        if name == "id" and (noun := re.search("Schedule|Run|Channel|Key|Webhook|Agent", kind)):
            name = f"{noun[0].lower()}_id"
        value = values.get(f"{kind}.{field.name}", values.get(name, ...))
        held = getattr(message, field.name)
        if field.message_type:
            if value is ... and is_ours(field.message_type):
                fill(held.add() if field.is_repeated else held, values)
        elif value is ... or isinstance(value, str) != (field.type == field.TYPE_STRING):
            continue
        elif field.is_repeated:
            held.append(value)
        else:
            setattr(message, field.name, value)
    return message


def is_ours(kind):
    return kind.full_name.startswith("smallhours.") and not kind.GetOptions().map_entry
