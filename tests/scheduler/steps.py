"""What the scheduler's tests keep doing."""

from datetime import UTC, datetime, timedelta

from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours_scheduler import app
from tests.harness import until

OPEN = (pb.FIRING_OUTCOME_PENDING, pb.FIRING_OUTCOME_RUNNING)


async def book(api, when="0 9 1 1 *", **fields):
    schedule = {"agent_id": "reminder", "prompt": "Stand-up", "when": when} | fields
    return (await api.CreateSchedule(schedule=schedule)).schedule


async def get(api, schedule):
    return (await api.GetSchedule(id=schedule.id)).schedule


async def update(api, schedule, *paths, **fields):
    reply = await api.UpdateSchedule(
        schedule={"id": schedule.id, **fields}, update_mask={"paths": paths}
    )
    return reply.schedule


async def firings(api, schedule):
    """Oldest first."""
    return (await api.ListFirings(schedule_id=schedule.id, page_size=1000)).firings[::-1]


async def settled(api, schedule, count=1):
    """Waits for at least that many firings, none of them open."""

    async def closed():
        found = await firings(api, schedule)
        return len(found) >= count and not any(f.outcome in OPEN for f in found) and found

    return await until(closed)


async def in_state(api, schedule, state):
    async def reached():
        found = await get(api, schedule)
        return found.state == state and found

    return await until(reached)


async def make_due(cluster, *schedules, ago=timedelta(0)):
    """Winds clocks back, since no test can wait for one. Gives the new due time."""
    due = datetime.now(UTC) - ago
    await cluster.sql.execute(
        "UPDATE scheduler.schedules SET next_run_time = $2 WHERE id = ANY ($1)",
        [schedule.id for schedule in schedules],
        due,
    )
    await cluster.sql.execute("SELECT pg_notify('scheduler', 'due')")
    return due


async def texts(cluster, api, channel_id=""):
    """The channel's messages, oldest first, once every notice has been posted."""
    await until(lambda: cluster.sql.fetchval("SELECT NOT EXISTS (SELECT FROM scheduler.notices)"))
    messages = (await api.ListMessages(channel_id=channel_id, page_size=1000)).messages
    return [message.text for message in sorted(messages, key=lambda message: message.sequence)]


async def sweep_once(cluster, **env):
    return await app.sweep_once(cluster.env | env)


async def paid_agent(api, tools=("create_schedule", "write_file"), credit=10_000_000):
    await api.PutAgent(agent={"id": "analyst", "instructions": "Be brief.", "tools": tools})
    if credit:
        await api.AddCredit(pool="POOL_PURCHASED", amount_micros=credit)
    return "analyst"


async def fire(cluster, api, schedule):
    """Makes it due, and gives that firing once it has settled."""
    due = await make_due(cluster, schedule)

    async def closed():
        found = await firings(api, schedule)
        return [f for f in found if f.due_time.ToDatetime(UTC) == due and f.outcome not in OPEN]

    return (await until(closed))[0]
