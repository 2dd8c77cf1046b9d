"""Every public unary RPC that calls.py leaves out, the main commands and the console's pages.

Each is timed on a small stack, and then on a large one for two users: one with a few rows, and one
who owns half of every big table. The large history is copies of real rows.
"""

import asyncio
import contextlib
import os
import re
import statistics
import sys
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass

from benchmarks import bench
from smallhours.client import kinds
from smallhours.client.calls import Calls
from tests.console.visitors import Visitor
from tests.harness import model as scripted
from tests.runner import agent_setup
from tests.security.outside import Outside

FEW, MANY = "user-few", "user-many"
COLUMNS = ("small", "large, few rows", "large, half the rows")
IN_CALLS = {
    *("CreateSchedule", "ApplySchedules", "GetSchedule", "ListSchedules", "ListFirings"),
    *("ListMessages", "ListLedger", "GetRun", "ListRuns"),
}
ROUNDS, COMMAND_ROUNDS = 7, 3
PICK = {"name": "pick", "executor": "EXECUTOR_CLIENT", "effect": "EFFECT_READ"}


@dataclass
class Owner:
    user: str
    schedule_id: str
    run_id: str


class Clock:
    def __init__(self):
        self.samples = defaultdict(list)

    async def time(self, name, awaitable):
        began = time.perf_counter()
        result = await awaitable
        self.samples[name].append((time.perf_counter() - began) * 1000)
        return result

    def caller(self, api, whose=""):
        """`call("ListRuns, failed", state=...)` times that RPC under that name."""
        return lambda title, /, **fields: self.time(
            title + whose, getattr(api, title.partition(",")[0])(**fields)
        )


async def _seed(cluster, model, outside, user):
    api = cluster.api(user)
    await agent_setup.define(api, "write_file", "pick")
    hook = (await api.CreateWebhook(webhook={"url": f"{outside.url}hook/{user}"})).webhook
    await api.CreateKey(key={"name": "laptop"})
    await api.CreateChannel(name="team")
    schedule = await agent_setup.book(api, name="Digest", labels={"team": user})
    report = "# Digest\n\n" + "- One more thing that happened overnight.\n" * 20
    model.script(scripted.call("write_file", path="digest.md", content=report))
    run = agent_setup.succeeded(await agent_setup.fire(cluster, schedule))
    delivered = "SELECT count(*) FROM runner.deliveries WHERE webhook_id = $1 AND state = 2"
    await bench.wait_for(cluster, delivered, hook.id, every=0.05)
    return Owner(
        user,
        schedule.id,
        run.id,
    )


async def _grow(cluster, owner, rows):
    """Even copies are the owner's. Odd ones are spread, twenty to a user."""

    def either(spread, own):
        return f"CASE WHEN n % 2 = 0 THEN {own} ELSE {spread} END"

    other = f"'other-' || n / {2 * bench.PER_USER}"
    user, old_id = either(other, "user_id"), bench.OLD_ID
    its_own = {"user_id": user, "schedule_id": either(f"{old_id}::text", "schedule_id")}
    channel = either(f"'private-' || md5({other})", "channel_id")
    mine, of_schedule = f"user_id = '{owner.user}'", f"schedule_id = '{owner.schedule_id}'"
    tables = {
        # Nobody has many switched on, so the owner's are finished.
        "scheduler.schedules": (
            f"id = '{owner.schedule_id}'",
            {"id": f"{old_id}::text", "user_id": user, "name": "'routine-' || n"}
            | {"state": either("state", "4"), "next_run_time": either("next_run_time", "NULL")},
        ),
        "scheduler.firings": (of_schedule, its_own | {"id": f"{old_id}::text"}),
        "runner.runs": (
            of_schedule,
            {"id": old_id, "user_id": user, "channel_id": channel}
            | {"schedule_id": either(old_id, "schedule_id")},
        ),
        "runner.events": (f"run_id = '{owner.run_id}'", {"run_id": old_id}),
        "runner.messages": (of_schedule, its_own | {"channel_id": channel, "sequence": "-n"}),
        "runner.ledger": (
            of_schedule,
            its_own
            | {"run_id": f"{old_id}::text", "create_time": "now() - n * interval '450 seconds'"},
        ),
        "runner.deliveries": (of_schedule, {"id": old_id, "schedule_id": its_own["schedule_id"]}),
        "runner.channels": (
            f"creator_id = '{owner.user}' AND name = 'team'",
            {"id": "'room-' || n", "name": "'Room ' || n", "creator_id": "NULL"},
        ),
        "runner.members": (mine, {"channel_id": "'room-' || n", "user_id": user}),
        "grants.keys": (mine, {"id": old_id, "digest": "sha256(n::text::bytea)", "user_id": user}),
        **{f"{s}.audit": (mine, {"user_id": user}) for s in ("scheduler", "runner", "grants")},
    }
    await bench.gather(
        (bench.clone(cluster, name, rows, where, **new) for name, (where, new) in tables.items()),
        at_once=2,
    )
    await bench.analyze(cluster)
    await cluster.sql.execute("CHECKPOINT")


async def _access(clock, cluster, owner):
    call, admin = clock.caller(cluster.api(owner.user)), clock.caller(cluster.api(""), " (all)")
    await call("GetPrincipal")
    await call("RevokeKey", id=(await call("CreateKey", key={"name": "spare"})).key.id)
    await call("ListKeys")
    await admin("ListKeys")
    leaver = f"leaver-{uuid.uuid4()}"
    for name in ("DisableUser", "EnableUser", "EraseUser"):
        await clock.caller(cluster.api(""))(name, user_id=leaver)
    claims = {"user_id": owner.user, "schedule_id": owner.schedule_id, "run_id": str(uuid.uuid4())}
    minted = await cluster.api("", cluster.env["SMALLHOURS_MINT_SECRET"]).MintGrants(
        claims=[claims | {"expire_time": int(time.time()) + 600}]
    )
    await call("VerifyGrant", token=minted.tokens[0])
    await call("VerifyGrants", tokens=minted.tokens)
    for service in ("scheduler", "runner", "grants"):
        log = clock.caller(cluster.api(owner.user).on(service))
        await log(f"ListAuditEntries, {service}")
    for whose, user in (("", owner.user), (" (all)", "")):
        log = clock.caller(cluster.api(user).on("scheduler"), whose)
        await log("ListAuditEntries, a rare action", filter={"action": "schedule.disable"})
        await log("ListAuditEntries, unattended", filter={"unattended_only": True})


async def _catalogue(call, outside):
    await call("PutAgent", agent={"id": "spare", "instructions": "Be brief."})
    await call("GetAgent", id="spare")
    await call("ListAgents")
    await call("DeleteAgent", id="spare")
    await call("PutTool", tool=PICK | {"name": "spare"})
    await call("ListTools")
    await call("DeleteTool", name="spare")
    connector = {"id": "crm", "url": f"{outside.url}mcp", "auth": "CONNECTOR_AUTH_USER_TOKEN"}
    await call("PutConnector", connector=connector)
    await call("PutConnectorToken", connector_id="crm", token="token")
    await call("ListConnectors")
    await call("DeleteConnectorToken", connector_id="crm")
    await call("DeleteConnector", id="crm")


async def _channels(call, admin, owner, outside):
    made = (await call("CreateChannel", name="spare")).channel.id
    await call("PutChannel", channel={"id": f"host-{made}", "name": "Mirrored"})
    await call("SetMembers", channel_id=made, user_ids=[owner.user, "guest"])
    hook = await call("CreateWebhook", webhook={"url": f"{outside.url}hook/", "channel_id": made})
    await call("ListWebhooks")
    await call("DeleteWebhook", id=hook.webhook.id)
    await call("DeleteChannel", id=made)
    await call("MarkRead", sequence=(await call("PostMessage", text="Hello.")).message.sequence)
    await call("GetChannel")
    await call("ListChannels")
    await call("PutFile", path="spare.md", content=b"Notes.\n" * 100)
    await call("GetFile", path="spare.md")
    await call("ListFiles")
    await call("DeleteFile", path="spare.md")
    await admin("ListFeed")
    await call("ListDeliveries")
    await call("ListDeliveries, failed", state="DELIVERY_STATE_FAILED")
    await admin("ListDeliveries")


async def _credits(call, owner):
    await call("AddCredit", pool="POOL_PURCHASED", amount_micros=2)
    adjustment = {"pool": "POOL_PURCHASED", "amount_micros": -1, "reason": "Refund"}
    await call("AdjustCredit", reference=str(uuid.uuid4()), **adjustment)
    await call("SetSubscription", amount_micros=10**6, period=str(uuid.uuid4()))
    await call("GetBalance")
    month = {"start_time": {"seconds": int(time.time()) - 30 * 86_400}}
    await call("SumLedger, a schedule's month", filter=month | {"schedule_id": owner.schedule_id})
    await call("SumLedger, by run", group_by="GROUP_BY_RUN")
    await call("SumLedger, all time by day", group_by="GROUP_BY_DAY")
    await call("PutPrice", price={"model": "openai:spare", "input_micros": 1})
    await call("ListPrices")
    await call("DeletePrice", model="openai:spare")


async def _runs(call, admin, api, model):
    await call("ListRuns, failed", state="RUN_STATE_FAILED")
    await admin("ListRuns, failed", state="RUN_STATE_FAILED")
    await call("ListRuns, a quiet channel's", channel_id="room-2")
    write = ("write_file", {"path": "a.md", "content": "A"})
    model.script(scripted.Reply(calls=(write, ("pick", {}), ("pick", {}))))
    started = (await call("StartRun", agent_id="helper", prompt="Go.")).run
    run = await agent_setup.at_rest(api, started)
    calls = {pending.tool: pending.call_id for pending in run.pending_calls}
    await call("ResolveApproval", run_id=run.id, call_id=calls["write_file"], approve=False)
    await call("SubmitToolResult", run_id=run.id, call_id=calls["pick"], content="This one.")
    await call("CancelRun", id=run.id)


async def _schedules(call, admin, api, owner):
    await call("PreviewSchedule", when="0 9 * * 1-5", time_zone="Europe/Berlin")
    renamed = {"id": owner.schedule_id, "name": "Digest"}
    await call("UpdateSchedule", schedule=renamed, update_mask={"paths": ["name"]})
    await call("PauseSchedule", id=owner.schedule_id)
    await call("ResumeSchedule", id=owner.schedule_id)
    spare = await agent_setup.book(api, agent_id="reminder")
    await call("TriggerSchedule", id=spare.id)
    await call("DeleteSchedule", id=spare.id)
    await call("GetSweepStatus")
    await call("HoldFiring", hold={"agent_id": "helper"})
    await call("ReleaseFiring", agent_id="helper")
    await admin("ResumeSchedules", cause="CAUSE_PROVIDER")


async def _command(cluster, user, *arguments):
    own = {"SMALLHOURS_API_KEY": cluster.admin_key, "SMALLHOURS_HOME": str(cluster.folder / "home")}
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "smallhours", *arguments),
        env=os.environ | cluster.env | own | {"SMALLHOURS_USER": user},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )


async def _commands(clock, cluster, owner):
    async def run(line):
        process = await _command(
            cluster, owner.user, *line.replace("ID", owner.schedule_id).split()
        )
        said, _ = await process.communicate()
        if process.returncode:
            raise SystemExit(f"smallhours {line} failed: {said.decode()}")

    for line in (
        *("--help", "schedules list", "schedules show ID", "schedules show Digest"),
        *("runs list", "messages", "audit", "doctor"),
    ):
        await clock.time(f"smallhours {line}", run(line))


@contextlib.asynccontextmanager
async def _console(cluster):
    process = await _command(cluster, "", "console", "--port", "0")
    try:
        yield re.search(r"http\S+", (await process.stdout.readline()).decode())[0]
    finally:
        process.terminate()
        await process.wait()


async def _pages(clock, visitor, owner):
    async def load(path):
        async with visitor.http.get(path, allow_redirects=False) as response:
            if response.status != 200 or b"Part of this page is missing" in await response.read():
                raise SystemExit(f"the console could not show all of {path}")

    for name, path in {
        "Routines": "/",
        "Everyone": "/everyone",
        "a routine": f"/routines/{owner.schedule_id}",
        "a run": f"/runs/{owner.run_id}",
        "a report": f"/runs/{owner.run_id}/file?path=digest.md",
        "Agents": "/agents",
        "an agent": "/agents/helper",
    }.items():
        await clock.time(f"page: {name}", load(path))


async def _measure(cluster, model, outside, console, owner):
    clock, api = Clock(), cluster.api(owner.user)
    call, admin = clock.caller(api), clock.caller(cluster.api(""), " (all)")
    for _ in range(ROUNDS):
        await _schedules(call, admin, api, owner)
        await _runs(call, admin, api, model)
        await _channels(call, admin, owner, outside)
        await _credits(call, owner)
        await _catalogue(call, outside)
        await _access(clock, cluster, owner)
    if untimed := _public_rpcs() - IN_CALLS - {re.match(r"\w+", name)[0] for name in clock.samples}:
        raise SystemExit(f"no benchmark times {', '.join(sorted(untimed))}")
    async with Visitor(console) as visitor:
        await visitor.sign_in(cluster.admin_key, owner.user)
        for _ in range(ROUNDS):
            await _pages(clock, visitor, owner)
    for _ in range(COMMAND_ROUNDS):
        await _commands(clock, cluster, owner)
    return {name: statistics.median(samples) for name, samples in clock.samples.items()}


def _public_rpcs():
    unary = [call for call in vars(Calls).values() if isinstance(call, kinds.Unary | kinds.Paged)]
    return {call.method.path.rpartition("/")[2] for call in unary}


async def smallhours(server_url, rows=200_000):
    async with scripted.Model() as model, Outside() as outside:
        env = model.env | {"SMALLHOURS_FETCH_ALLOW": "127.0.0.1"}
        async with bench.stack(server_url, **env) as cluster, _console(cluster) as console:
            await cluster.api().PutTool(tool=PICK)
            few, many = [await _seed(cluster, model, outside, user) for user in (FEW, MANY)]
            columns = [await _measure(cluster, model, outside, console, few)]
            bench.log(f"copying {rows:,} rows into each big table")
            await _grow(cluster, many, rows)
            for owner in (few, many):
                bench.log(f"measuring for {owner.user}")
                columns.append(await _measure(cluster, model, outside, console, owner))
    return {
        f"{name}; {title}": ms
        for title, column in zip(COLUMNS, columns, strict=True)
        for name, ms in column.items()
    }


def table(medians):
    lines = [f"| median ms | {' | '.join(COLUMNS)} |", "|---|--:|--:|--:|"]
    for name in dict.fromkeys(key.partition("; ")[0] for key in medians):
        figures = " | ".join(f"{medians[f'{name}; {title}']:,.1f}" for title in COLUMNS)
        lines.append(f"| {name} | {figures} |")
    return "\n".join(lines)
