import contextlib

from smallhours.errors import Unavailable
from smallhours.scheduler.v1.schedule_pb2 import (
    FIRING_OUTCOME_PENDING,
    FIRING_OUTCOME_RUNNING,
    FIRING_OUTCOME_SUCCEEDED,
)
from tests.harness import until


async def settled_firing(api, schedule_id):
    async def latest():
        firings = (await api.ListFirings(schedule_id=schedule_id)).firings
        live = (FIRING_OUTCOME_PENDING, FIRING_OUTCOME_RUNNING)
        return firings and firings[0].outcome not in live and firings[0]

    return await until(latest)


async def assert_a_schedule_fires(api):
    schedule = {"agent_id": "reminder", "prompt": "Stand-up", "when": "in:1s"}
    booked = (await api.CreateSchedule(schedule=schedule, request_id="book")).schedule
    assert (await settled_firing(api, booked.id)).outcome == FIRING_OUTCOME_SUCCEEDED
    assert [message.text for message in (await api.ListMessages()).messages] == ["Stand-up"]


async def reaches_the_others(api):
    with contextlib.suppress(Unavailable):
        schedule = {"agent_id": "reminder", "prompt": "Stand-up", "when": "daily"}
        await api.CreateSchedule(schedule=schedule, validate_only=True)
        return await api.ListMessages() is not None
