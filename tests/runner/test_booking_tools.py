import json
from datetime import UTC, datetime

from smallhours import booking, transport
from smallhours.scheduler.v1 import schedule_pb2 as pb
from smallhours.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from tests.harness.model import call, say
from tests.runner.agent_setup import (
    BOOKING,
    FILES,
    YEARLY,
    approve,
    book,
    chat,
    define,
    schedules,
    succeeded,
)

WEEKDAYS = call("create_schedule", prompt="Summarise the channel.", when="0 9 * * 1-5")


async def told(model, api, reply, **fields):
    """What the model is told about one call, made in auto mode."""
    model.script(reply, say("OK."))
    succeeded(await chat(api, auto=True, **fields))
    return model.requests[-1].results[0]


async def test_an_approval_shows_the_schedule_and_the_booking_inherits_the_run(model, api):
    await define(api, *BOOKING, *FILES)
    channel = (await api.CreateChannel(name="Team")).channel
    model.script(WEEKDAYS, say("Booked."))
    run = await chat(api, channel_id=channel.id, time_zone="Asia/Tokyo")
    [pending] = run.pending_calls
    shown = pending.booking
    assert (shown.approved_tools, shown.time_zone) == (["write_file"], "Asia/Tokyo")
    assert [time.ToDatetime(UTC).hour for time in shown.next_times] == [0, 0, 0]
    assert shown.description in pending.summary
    assert "write_file" in pending.summary
    assert await schedules(api) == []

    succeeded(await approve(api, run))
    [stored] = await schedules(api)
    assert (stored.user_id, stored.agent_id, stored.channel_id) == ("user-1", "helper", channel.id)
    answer = json.loads(model.requests[1].results[0])
    assert (answer["id"], answer["next_time"][10:]) == (stored.id, "T09:00:00+09:00")


async def test_a_schedule_stores_exactly_the_tools_that_were_shown(model, api):
    for shown, granted_meanwhile in (([], ["write_file"]), (["write_file"], [])):
        await define(api, *BOOKING, *shown)
        model.script(WEEKDAYS, say("Booked."))
        run = await chat(api)
        await define(api, *BOOKING, *granted_meanwhile)
        succeeded(await approve(api, run))
        assert (await schedules(api))[0].approved_tools == shown


async def test_only_a_new_prompt_is_approved_anew(model, api):
    await define(api, *BOOKING)
    schedule = await book(api)
    await define(api, *BOOKING, "write_file")
    for change, tools in (({"when": "every:2h"}, []), ({"prompt": "Save it."}, ["write_file"])):
        model.script(call("update_schedule", id=schedule.id, **change), say("Changed."))
        run = await chat(api)
        assert run.pending_calls[0].booking.approved_tools == tools
        succeeded(await approve(api, run))
        assert (await schedules(api))[0].approved_tools == tools


async def test_a_blank_optional_argument_leaves_the_stored_value(model, api):
    await define(api, *BOOKING)
    schedule = await book(api, name="Digest", time_zone="Europe/Berlin")
    blanks = {"prompt": "", "name": None, "time_zone": " ", "enabled": None}
    await told(model, api, call("update_schedule", id=schedule.id, when="every:2h", **blanks))
    [stored] = await schedules(api)
    assert (stored.name, stored.prompt, stored.when) == ("Digest", schedule.prompt, "every:2h")
    assert (stored.time_zone, stored.state) == ("Europe/Berlin", pb.SCHEDULE_STATE_ACTIVE)


async def test_a_schedule_is_listed_switched_and_cancelled(model, api):
    await define(api, *BOOKING)
    schedule = await book(api, name="Digest")
    for enabled, state in ((False, "paused"), (True, "active")):
        model.script(call("update_schedule", id=schedule.id, enabled=enabled), say("OK."))
        run = await chat(api)
        assert bool(run.pending_calls[0].booking.next_times) == enabled
        await approve(api, run)
        [listed] = json.loads(await told(model, api, call("list_schedules")))["schedules"]
        assert (listed["id"], listed["name"], listed["when"]) == (schedule.id, "Digest", YEARLY)
        assert (listed["state"], bool(listed["next_time"])) == (state, enabled)
    model.script(call("cancel_schedule", id=schedule.id), say("OK."))
    run = await chat(api)
    assert run.pending_calls[0].summary.startswith("Delete the schedule 'Digest'")
    await approve(api, run)
    assert await schedules(api) == []


async def test_a_run_reaches_only_schedules_of_its_own_user_agent_and_channel(model, cluster, api):
    await define(api, *BOOKING)
    others = [
        await book(cluster.api("user-2")),
        await book(api, agent_id="reminder"),
        await book(api, channel_id=(await api.CreateChannel()).channel.id),
    ]
    assert json.loads(await told(model, api, call("list_schedules")))["schedules"] == []
    for other in others:
        assert "There is no schedule" in await told(
            model, api, call("cancel_schedule", id=other.id)
        )
    elsewhere = call("create_schedule", prompt="Hi", when="daily", agent_id="reminder")
    assert "no argument 'agent_id'" in await told(model, api, elsewhere)
    assert len(await schedules(cluster.api(""))) == 3


async def test_a_booking_that_would_be_refused_is_explained_and_asks_nobody(model, api):
    await define(api, *BOOKING)
    model.script(
        call("create_schedule", prompt="Hi", when="at:2020-01-01T09:00:00"),
        call("create_schedule", prompt="Hi", when="every:1m"),
        say("Sorry."),
    )
    succeeded(await chat(api))
    past, too_often = model.requests[-1].results
    assert f"{datetime.now(UTC):%Y-%m}" in past
    assert "15 minutes" in too_often


async def test_an_agent_without_the_booking_tools_is_told_that_it_cannot(model, api):
    await define(api)
    assert "Scheduling is not available here" in await told(model, api, WEEKDAYS)
    assert "You cannot schedule" in model.requests[0].text
    assert (model.requests[0].tools, await schedules(api)) == ([], [])


async def test_the_model_hears_of_a_dead_sweeper_and_of_a_dead_scheduler(model, cluster):
    await cluster.start(SMALLHOURS_SWEEP="off")
    api = cluster.api()
    await define(api, *BOOKING)
    assert "sweep" in str(json.loads(await told(model, api, WEEKDAYS))["warnings_to_tell_the_user"])
    await cluster.stop("scheduler")
    assert "Scheduling is not available here" in await told(model, api, WEEKDAYS)


async def test_a_repeated_call_books_once(cluster):
    await cluster.start("grants", "runner")
    stub = SchedulerServiceStub((await cluster.start("scheduler")).channel)
    desk = booking.Desk(stub, transport.credentials(cluster.admin_key, "user-1"), "reminder", "")
    arguments = {"prompt": "Stand-up", "when": "daily"}
    first, again = [await desk.call("create_schedule", arguments, "call-1") for _ in range(2)]
    assert json.loads(first)["id"] == json.loads(again)["id"]
    assert len(await schedules(cluster.api())) == 1
