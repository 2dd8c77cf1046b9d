import pytest

from smallhours import errors
from smallhours.runner.v1 import runs_pb2 as pb
from tests.harness.model import Reply, call, say
from tests.runner.agent_setup import (
    FILES,
    approve,
    at_rest,
    audited,
    book,
    chat,
    define,
    events,
    fire,
    paths,
    succeeded,
)

WRITE = call("write_file", path="a.md", content="Hello")
PICK = {"name": "pick_colour", "executor": "EXECUTOR_CLIENT", "effect": "EFFECT_READ"}


async def test_a_write_waits_for_its_approval_and_runs_once(model, api):
    await define(api, *FILES)
    model.script(WRITE, say("Done."))
    run = await chat(api)
    [pending] = run.pending_calls
    assert (pending.summary, pending.arguments["content"]) == (
        "Create 'a.md' with 5 characters.",
        "Hello",
    )
    assert await paths(api) == []
    succeeded(await approve(api, run))
    assert await paths(api) == ["a.md"]
    kinds = [event.WhichOneof("kind") for event in await events(api, run)]
    assert kinds == ["started", "tool_call", "parked", "tool_result", "text", "ended"]
    [entry] = await audited(api, "tool.call")
    assert (entry.target, entry.run_id, entry.unattended) == ("write_file", run.id, False)


async def test_a_denial_reaches_the_model_with_its_note(model, api):
    await define(api, *FILES)
    model.script(WRITE, say("Very well."))
    run = succeeded(await approve(api, await chat(api), approve=False, note="Not that name."))
    assert "Not that name." in model.requests[1].results[0]
    assert (await paths(api), run.denied_tools) == ([], ["write_file"])


async def test_reads_run_at_once_and_each_write_gets_its_own_answer(model, api):
    await define(api, *FILES)
    writes = [("write_file", {"path": path, "content": ""}) for path in ("a.md", "b.md")]
    model.script(Reply(calls=(writes[0], ("list_files", {}), writes[1])), say("Done."))
    run = await chat(api)
    first, second = run.pending_calls
    await api.ResolveApproval(run_id=run.id, call_id=second.call_id, approve=True)
    await api.ResolveApproval(run_id=run.id, call_id=first.call_id, approve=False)
    succeeded(await at_rest(api, run))
    denied, listed, written = model.requests[1].results
    assert ("denied" in denied, listed, "b.md" in written) == (True, "There are no files.", True)
    assert await paths(api) == ["b.md"]


async def test_a_tool_withdrawn_while_the_run_is_parked_does_not_run(model, api):
    await define(api, *FILES)
    model.script(WRITE, say("I could not."))
    run = await chat(api)
    await define(api, "read_file")
    assert succeeded(await approve(api, run)).denied_tools == ["write_file"]
    assert await paths(api) == []


async def test_a_tool_withdrawn_while_the_model_thinks_does_not_run(model, api):
    await define(api, *FILES)

    async def respond(request):
        await api.PutTool(tool={"name": "write_file", "disabled": True})
        return say("I could not.") if request.results else WRITE

    model.respond = respond
    assert succeeded(await chat(api, auto=True)).denied_tools == ["write_file"]
    assert await paths(api) == []
    assert [entry.target for entry in await audited(api, "tool.deny")] == ["write_file"]


async def test_nobody_is_asked_about_a_write_that_cannot_work(model, api):
    await define(api, *FILES)
    model.script(call("write_file", path="../a.md", content=""), say("Sorry."))
    succeeded(await chat(api))
    assert "must be relative" in model.requests[1].results[0]


async def test_a_client_tool_parks_even_in_auto_mode_and_is_never_bound_unattended(
    model, cluster, api
):
    await api.PutTool(tool=PICK)
    await define(api, "pick_colour")
    model.script(call("pick_colour", seed=2**60), say("Teal it is."))
    run = await chat(api, auto=True)
    [pending] = run.pending_calls
    assert (pending.kind, pending.arguments["seed"]) == (pb.PENDING_KIND_CLIENT_TOOL, str(2**60))
    await api.SubmitToolResult(run_id=run.id, call_id=pending.call_id, content="teal")
    succeeded(await at_rest(api, run))
    assert model.requests[1].results == ["teal"]

    model.script(call("pick_colour"), say("No colour."))
    assert (await fire(cluster, await book(api))).denied_tools == ["pick_colour"]
    assert "pick_colour" not in model.requests[2].tools


async def test_a_built_in_agent_needs_the_same_leave_to_write(cluster, api):
    run = await chat(api, agent_id="competitor-watch")
    assert [pending.tool for pending in run.pending_calls] == ["write_file"]
    assert (await approve(api, run, approve=False)).reason == "TOOL_DENIED"
    run = await fire(cluster, await book(api, agent_id="competitor-watch", read_only=True))
    assert (run.reason, run.denied_tools) == ("TOOL_DENIED", ["write_file"])
    with pytest.raises(errors.NotFound):
        await api.GetFile(path="reports/latest.md")


async def test_an_approval_shows_the_arguments_that_will_run(model, api):
    await define(api, *FILES)
    given = {"path": "a.md", "content": "Written\0", "content\0": ""}
    model.script(call("write_file", **given), say("Done."))
    run = await chat(api)
    assert dict(run.pending_calls[0].arguments) == given
    succeeded(await approve(api, run))
    assert (await api.GetFile(path="a.md")).content == b"Written\0"
