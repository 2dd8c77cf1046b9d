"""The real command, driven by the official client."""

import json
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters

from smallhours import booking
from smallhours.scheduler.v1 import schedule_pb2 as pb
from tests.scheduler import steps


def host(cluster, *flags, mode="auto", **env):
    settings = {name: value for name, value in cluster.env.items() if name.endswith("_ADDR")} | {
        "SMALLHOURS_HOME": str(cluster.folder / "home"),
        "SMALLHOURS_API_KEY": cluster.admin_key,
        "SMALLHOURS_USER": "user-1",
        "TZ": "Asia/Tokyo",
    }
    arguments = ["-m", "smallhours", "mcp", "--agent", "reminder", *flags]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=settings | env)
    return Client(server, mode=mode)


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return json.loads(result.content[0].text)


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_books_a_schedule_that_then_fires(cluster, api, mode):
    key = (await api.CreateKey(key={"user_id": "user-1"})).secret
    async with host(cluster, mode=mode, SMALLHOURS_API_KEY=key, SMALLHOURS_USER="") as client:
        tools = (await client.list_tools()).tools
        booked = await answer(client, "create_schedule", prompt="Water the fern", when="in:1s")

    assert {t.name: t.input_schema for t in tools} == {
        name: tool.parameters for name, tool in booking.TOOLS.items()
    }
    assert [t.name for t in tools if t.annotations.read_only_hint] == ["list_schedules"]
    destructive = {t.name for t in tools if t.annotations.destructive_hint}
    assert destructive == {"update_schedule", "cancel_schedule"}
    assert booked["time_zone"] == "Asia/Tokyo"
    assert booked["next_time"].endswith("+09:00")
    [firing] = await steps.settled(api, pb.Schedule(id=booked["id"]))
    assert firing.outcome == pb.FIRING_OUTCOME_SUCCEEDED
    assert await steps.texts(cluster, api) == ["Water the fern"]


async def test_it_reaches_only_the_schedules_of_its_user_agent_and_channel(cluster, api):
    await api.PutChannel(channel={"id": "team"})
    await api.SetMembers(channel_id="team", user_ids=["user-1", "user-2"])
    agent = await steps.paid_agent(api)
    ours = await steps.book(api, channel_id="team")
    others = [
        await steps.book(api),
        await steps.book(api, channel_id="team", agent_id=agent),
        await steps.book(cluster.api("user-2"), channel_id="team"),
    ]
    async with host(cluster, "--channel", "team") as client:
        assert [s["id"] for s in (await answer(client, "list_schedules"))["schedules"]] == [ours.id]
        for other in others:
            assert "no schedule" in await refusal(client, "cancel_schedule", id=other.id)
            assert "no schedule" in await refusal(client, "update_schedule", id=other.id, name="x")
        elsewhere = {"prompt": "p", "when": "daily", "agent_id": agent}
        assert "no argument 'agent_id'" in await refusal(client, "create_schedule", **elsewhere)

        changed = await answer(client, "update_schedule", id=ours.id, enabled=False, prompt=None)
        assert changed["state"] == "paused"
        await answer(client, "cancel_schedule", id=ours.id)

    assert list((await cluster.api("").ListSchedules()).schedules) == others[::-1]


async def test_a_channel_may_be_named_and_one_that_is_not_there_is_refused(cluster, api):
    async with host(cluster, "--channel", "Team") as client:
        assert "No channel" in await refusal(client, "list_schedules")
        channel = (await api.CreateChannel(name="Team")).channel
        await answer(client, "create_schedule", prompt="p", when="daily")
    assert [each.channel_id for each in (await api.ListSchedules()).schedules] == [channel.id]


async def test_an_admin_key_that_names_no_user_reaches_nothing(cluster, api):
    schedule = await steps.book(api)
    async with host(cluster, "--channel", schedule.channel_id, SMALLHOURS_USER="") as client:
        assert "--user" in await refusal(client, "list_schedules")
        assert "--user" in await refusal(client, "cancel_schedule", id=schedule.id)
    assert await steps.get(api, schedule) == schedule


async def test_refusals_are_in_words_and_the_server_outlasts_a_stack_that_is_down(cluster):
    async with host(cluster) as client:
        assert "cannot be reached" in await refusal(client, "list_schedules")
        await cluster.start()
        assert (await answer(client, "list_schedules"))["schedules"] == []

        async def booking_at(when):
            return await refusal(client, "create_schedule", prompt="p", when=when)

        assert "15 minutes" in await booking_at("every:1m")
        assert "current time" in await booking_at("at:2001-01-01T09:00")
        assert "needs the argument 'when'" in await refusal(client, "create_schedule", prompt="p")
        with pytest.raises(MCPError, match="create_schedule"):
            await client.call_tool("book_it", {})
