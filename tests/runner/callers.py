"""Steps that the tests of channels, credit and the feed share."""

from tests.harness import until


async def with_key(cluster, role, user="", **fields):
    """A caller with a new key of that role."""
    made = await cluster.api(None).CreateKey(key={"role": role, "user_id": user, **fields})
    return cluster.api(None, made.secret)


async def shared_channel(api, *user_ids, channel_id="team"):
    await api.PutChannel(channel={"id": channel_id, "name": "Team"})
    await api.SetMembers(channel_id=channel_id, user_ids=user_ids)


async def all_pages(call, field, **request):
    items, token = [], ""
    while True:
        page = await call(page_token=token, **request)
        items += getattr(page, field)
        if not (token := page.next_page_token):
            return items


async def fire(api, agent_id="reminder", prompt="Stand-up", **fields):
    """Books a schedule, fires it now, and gives its id with its ended run."""
    booked = await api.CreateSchedule(
        schedule={"agent_id": agent_id, "prompt": prompt, "when": "daily", **fields}
    )
    await api.TriggerSchedule(id=booked.schedule.id)

    async def ended():
        runs = (await api.ListRuns(schedule_id=booked.schedule.id)).runs
        return next((run for run in runs if run.HasField("end_time")), None)

    return booked.schedule.id, await until(ended)
