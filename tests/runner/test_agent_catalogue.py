import re
from pathlib import Path

import pytest

from smallhours import booking, errors
from smallhours.runner.v1 import agents_pb2 as pb
from smallhours_runner.tools import actions
from tests.runner.agent_setup import audited, book, chat, define

DOCS = Path(__file__).parents[2] / "docs" / "agents.md"
PICK = {"name": "pick_colour", "executor": pb.EXECUTOR_CLIENT, "description": "Asks for one."}


async def as_user(cluster, api):
    secret = (await api.CreateKey(key={"role": "ROLE_USER", "user_id": "user-1"})).secret
    return cluster.api(token=secret)


async def paged(rpc, field):
    found, token = [], ""
    while True:
        reply = await rpc(page_size=2, page_token=token)
        found += getattr(reply, field)
        if not (token := reply.next_page_token):
            return found


async def test_every_tool_is_in_the_catalogue_and_the_docs_with_its_effect(api):
    listed = {tool.name: tool.effect for tool in await paged(api.ListTools, "tools")}
    assert listed.keys() == {*actions._ACTIONS, *booking.TOOLS}
    documented = re.findall(r"^\| `(\w+)\(.*?\)` \| (read|write)", DOCS.read_text(), re.MULTILINE)
    assert {name: pb.Effect.Value(f"EFFECT_{e.upper()}") for name, e in documented} == listed


async def test_agents_are_listed_with_built_ins_and_only_admins_see_instructions(cluster, api):
    await define(api, "read_file", "read_file")
    agents = await paged(api.ListAgents, "agents")
    assert [agent.id for agent in agents] == ["competitor-watch", "helper", "reminder"]
    assert (agents[1].instructions, agents[1].tools) == ("Be brief.", ["read_file"])
    assert agents[1].limits.model_requests == 25
    user = await as_user(cluster, api)
    assert (await user.GetAgent(id="helper")).agent.instructions == ""
    await api.DeleteAgent(id="helper")
    await api.PutAgent(agent={"id": "helper"}, validate_only=True)
    with pytest.raises(errors.NotFound):
        await api.GetAgent(id="helper")
    assert [entry.details["tools"] for entry in await audited(api, "agent.put")] == ["read_file"]


async def test_a_bad_agent_is_refused_with_the_cause(api):
    for fields, words in (
        ({"id": "My Agent"}, "agent.id may hold only"),
        ({"id": "reminder"}, "built in"),
        ({"tools": ["shell"]}, "'shell', which ListTools does not list"),
        ({"model": "gpt-4o"}, "openai:NAME"),
        ({"remote_url": "ftp://x"}, "http://"),
        ({"price_micros": 5}, "remote_url"),
        ({"limits": {"model_requests": -1}}, "from 1 to 1,000"),
        ({"limits": {"time": {"nanos": 5}}}, "from 1 to 86,400"),
    ):
        with pytest.raises(errors.Error, match=words):
            await api.PutAgent(agent={"id": "helper"} | fields)


async def test_adding_or_enabling_a_tool_grants_nothing(model, api):
    await api.PutTool(tool=PICK)
    await define(api, "pick_colour")
    await api.PutTool(tool={"name": "write_file", "disabled": False})
    await chat(api)
    await api.DeleteTool(name="pick_colour")
    await api.PutTool(tool=PICK)
    await chat(api)
    assert [request.tools for request in model.requests] == [["pick_colour"], []]


async def test_a_built_in_tool_can_only_be_switched(api):
    for tool, words in (
        ({"name": "write_file", "effect": pb.EFFECT_READ}, "cannot be changed"),
        ({"name": "write_file", "executor": pb.EXECUTOR_CLIENT}, "a tool of the server's"),
        ({"name": "unknown"}, "EXECUTOR_CLIENT"),
        (PICK | {"parameters": {"type": "array"}}, "JSON Schema of an object"),
    ):
        with pytest.raises(errors.Error, match=words):
            await api.PutTool(tool=tool)
    with pytest.raises(errors.FailedPrecondition, match="Disable it"):
        await api.DeleteTool(name="write_file")


async def test_a_user_books_only_agents_that_were_granted_create_schedule(cluster, api):
    user = await as_user(cluster, api)
    await define(api, "write_file")
    with pytest.raises(errors.Error, match="create_schedule"):
        await book(user)
    await api.PutTool(tool=PICK)
    await define(api, "write_file", "create_schedule", "pick_colour", "fetch_url")
    assert (await book(user)).approved_tools == ["write_file"]
