"""What tests of agents and their tools keep doing."""

from smallhours.runner.v1 import runs_pb2
from tests.harness import until

BOOKING = ("create_schedule", "list_schedules", "update_schedule", "cancel_schedule")
FILES = ("read_file", "write_file", "list_files")
CREDIT = 10_000_000
YEARLY = "0 9 1 1 *"


async def define(api, *tools, credit=CREDIT, **fields):
    """The agent `helper`, and purchased credit to run it."""
    await api.PutAgent(agent={"id": "helper", "instructions": "Be brief.", "tools": tools} | fields)
    if credit:
        await api.AddCredit(pool="POOL_PURCHASED", amount_micros=credit)


async def start(api, prompt="Go.", *, auto=False, agent_id="helper", **fields):
    mode = runs_pb2.APPROVAL_MODE_AUTO if auto else runs_pb2.APPROVAL_MODE_MANUAL
    return (await api.StartRun(agent_id=agent_id, prompt=prompt, approval_mode=mode, **fields)).run


async def at_rest(api, run):
    """Waits for the run to park or to end."""

    async def rests():
        now = (await api.GetRun(id=run.id)).run
        return now.state not in (runs_pb2.RUN_STATE_QUEUED, runs_pb2.RUN_STATE_RUNNING) and now

    return await until(rests)


async def chat(api, prompt="Go.", **fields):
    return await at_rest(api, await start(api, prompt, **fields))


async def approve(api, run, approve=True, note=""):
    """Gives one answer to every pending call, and waits."""
    assert run.pending_calls, run
    for call in run.pending_calls:
        await api.ResolveApproval(run_id=run.id, call_id=call.call_id, approve=approve, note=note)
    return await at_rest(api, run)


async def book(api, **fields):
    schedule = {"agent_id": "helper", "prompt": "Do the digest.", "when": YEARLY} | fields
    return (await api.CreateSchedule(schedule=schedule)).schedule


async def fire(cluster, schedule):
    """Triggers the schedule, and gives the run once the scheduler knows how it ended."""
    api = cluster.api(schedule.user_id)
    firing = (await api.TriggerSchedule(id=schedule.id)).firing
    run = await cluster.ended(firing.id, schedule.user_id)

    async def settled():
        latest = (await api.ListFirings(schedule_id=schedule.id, page_size=1)).firings[0]
        return latest.HasField("end_time")

    await until(settled)
    return run


async def schedules(api):
    return list((await api.ListSchedules()).schedules)


async def events(api, run, kind=None):
    found = [reply.event async for reply in api.WatchRun(id=run.id)]
    return [getattr(e, kind) for e in found if e.HasField(kind)] if kind else found


async def said(api, run):
    return "".join(delta.text for delta in await events(api, run, "text"))


async def paths(api):
    return [file.path for file in (await api.ListFiles()).files]


async def texts(api, channel_id=""):
    found = (await api.ListMessages(channel_id=channel_id, page_size=1000)).messages
    return [message.text for message in sorted(found, key=lambda message: message.sequence)]


async def charges(api):
    """Oldest first."""
    entries = (await api.ListLedger(page_size=1000)).entries
    return sorted((entry for entry in entries if entry.run_id), key=lambda entry: entry.id)


async def audited(api, action):
    reply = await api.on("runner").ListAuditEntries(filter={"action": action})
    return list(reply.entries)[::-1]


def succeeded(run):
    assert run.state == runs_pb2.RUN_STATE_SUCCEEDED, run
    return run
