"""A run's conversation with a remote agent: its thread, tool calls and interrupts."""

import json
import sys

from smallhours.runner.v1 import runs_pb2
from smallhours_runner.agents.remote import thread
from tests.harness import model as scripted
from tests.harness import until
from tests.integration.peer import FINISHED, STALL, STARTED, call, event, result, text, whole
from tests.runner.agent_setup import (
    approve,
    at_rest,
    book,
    chat,
    define,
    events,
    fire,
    paths,
    said,
    schedules,
    succeeded,
    texts,
)
from tests.scheduler.steps import make_due


async def test_a_remote_agent_is_told_who_the_run_is_for_and_its_reply_is_stored(api, remote):
    remote.script(whole(*text("Hel", "lo.")), whole(*text("Again.")))
    run = succeeded(await chat(api, "Hi.", time_zone="Europe/Oslo", labels={"team": "a"}))
    assert (run.reply, await said(api, run)) == ("Hello.", "Hello.")
    assert await texts(api) == ["Hi.", "Hello."]
    body = remote.requests[0].body
    assert (body["threadId"], body["protocolVersion"]) == (run.id, "1.0")
    assert body["forwardedProps"]["smallhours"] == {
        "userId": "user-1",
        "agentId": "helper",
        "channelId": run.channel_id,
        "runId": run.id,
        "unattended": False,
        "timeZone": "Europe/Oslo",
        "labels": {"team": "a"},
    }
    assert "create_schedule" in [tool["name"] for tool in body["tools"]]
    assert body["context"][0]["value"] == body["messages"][0]["content"]
    assert body["messages"][0]["content"].startswith("Be brief.")

    assert (await chat(api, "More.")).reply == "Again."
    later = [(m["role"], m["content"]) for m in remote.requests[1].body["messages"][1:]]
    assert later == [("user", "Hi."), ("assistant", "Hello."), ("user", "More.")]


async def test_a_booking_waits_for_approval_and_the_agent_goes_on_where_it_was(api, remote):
    thought = [
        event("REASONING_MESSAGE_CHUNK", messageId="why", delta="They asked."),
        event("REASONING_ENCRYPTED_VALUE", subtype="message", entityId="why", encryptedValue="v"),
    ]
    booking = [
        event("TOOL_CALL_CHUNK", toolCallId="c2", toolCallName="create_schedule", delta='{"prompt'),
        event("TOOL_CALL_CHUNK", delta='": "Digest.", "when": "daily"}'),
    ]
    add = {"op": "add", "path": "/steps/-", "value": "book"}
    state = [
        event("STATE_SNAPSHOT", snapshot={"steps": []}),
        event("STATE_DELTA", delta=[add]),
        event("STATE_DELTA", delta=[add, {"op": "remove", "path": "/absent"}]),
    ]
    remote.script(whole(*thought, *call("list_files"), *booking, *state), whole(*text("Booked.")))
    run = await chat(api)
    assert [pending.tool for pending in run.pending_calls] == ["create_schedule"]
    assert (len(remote.requests), await schedules(api)) == (1, [])

    assert succeeded(await approve(api, run)).reply == "Booked."
    [schedule] = await schedules(api)
    first, second = remote.requests
    assert [r["toolCallId"] for r in second.results] == ["c1", "c2"]
    assert schedule.id in second.results[1]["content"]
    assert second.body["state"] == {"steps": ["book"]}
    assert second.body["messages"][2]["encryptedValue"] == "v"
    assert second.body["threadId"] == first.body["threadId"]
    assert second.body["runId"] != first.body["runId"]


async def test_a_denied_or_ungranted_call_is_answered_with_an_error(api, remote):
    calls = [*call("write_file", path="a.md", content="x"), *call("read_channel", "c2")]
    remote.script(whole(*calls), whole(*text("Sorry.")))
    run = succeeded(await approve(api, await chat(api), approve=False, note="Not now."))
    denied, ungranted = (r["error"] for r in remote.requests[1].results)
    assert "Not now." in denied
    assert "no tool named" in ungranted
    assert (sorted(run.denied_tools), await paths(api)) == (["read_channel", "write_file"], [])


async def test_the_agents_own_tools_are_recorded_and_never_run_here(api, remote):
    own = [*call("write_file", path="theirs.md", content="x"), result("Written.")]
    remote.script(whole(*text("Looking.", id="m0"), *own, *text("Done.")))
    run = succeeded(await chat(api, auto=True))
    [called], [answered] = (
        await events(api, run, "tool_call"),
        await events(api, run, "tool_result"),
    )
    assert (called.tool, called.arguments["path"]) == ("remote:write_file", "theirs.md")
    assert (answered.call_id, answered.content) == (called.call_id, "Written.")
    assert (run.reply, len(remote.requests), await paths(api)) == ("Done.", 1, [])


async def test_a_call_runs_once_however_it_is_restated_and_a_reused_id_is_a_new_call(api, remote):
    def booking(prompt):
        return call("create_schedule", prompt=prompt, when="daily")

    def forgetful(request):
        replay = [STARTED | {"runId": remote.requests[0].body["runId"]}, *booking("A."), FINISHED]
        kept = [m for m in request.body["messages"] if m["role"] != "tool"]
        return [*replay, *whole(event("MESSAGES_SNAPSHOT", messages=kept), *text("Done."))]

    def omitting(request):
        return whole(*booking("A."), event("MESSAGES_SNAPSHOT", messages=request.body["messages"]))

    after_its_own = whole(*call("search"), result("Found."), *booking("B."))
    remote.script(omitting, after_its_own, forgetful)
    assert succeeded(await chat(api, auto=True)).reply == "Done."
    assert sorted(schedule.prompt for schedule in await schedules(api)) == ["A.", "B."]


def calling(tool, id, arguments):
    function = {"name": tool, "arguments": arguments}
    return {"id": f"by-{id}", "role": "assistant", "toolCalls": [{"id": id, "function": function}]}


async def test_a_call_that_a_snapshot_recalls_from_an_earlier_run_is_not_run(cluster, api, remote):
    def remembering(request):
        earlier = [
            {"id": "last-week", "role": "user", "content": "Do the digest."},
            calling("write_file", "old", '{"path": "a.md", "content": "x"}'),
            calling("finish_quietly", "older", "{}"),
        ]
        now = [*request.body["messages"], calling("list_files", "new", "{}")]
        return whole(event("MESSAGES_SNAPSHOT", messages=[*earlier, *now]))

    remote.script(remembering, whole(*text("News.")))
    run = succeeded(await fire(cluster, await book(api)))
    assert (run.reply, await paths(api)) == ("News.", [])
    assert [r["toolCallId"] for r in remote.requests[1].results] == ["new"]


async def test_a_snapshot_in_the_middle_of_a_call_does_not_cut_its_arguments(api, remote):
    start, *rest = call("write_file", path="a.md", content="x")

    def interleaved(request):
        so_far = [*request.body["messages"], calling("write_file", "c1", "")]
        return whole(start, event("MESSAGES_SNAPSHOT", messages=so_far), *rest)

    remote.script(interleaved, whole(*text("Done.")))
    succeeded(await chat(api, auto=True))
    assert await paths(api) == ["a.md"]


def test_a_patch_applies_whole_or_not_at_all_without_copying_the_state():
    rows = [1]
    shared = thread.Thread(state={"rows": rows})
    add = {"op": "add", "path": "/rows/-", "value": 2}
    shared.amend([add, {"op": "move", "from": "/rows", "path": "/absent/rows"}])
    shared.amend([add, {"op": "move", "from": "/rows", "path": "/moved"}])
    assert shared.state == {"moved": [1, 2]}
    assert shared.state["moved"] is rows


async def test_an_agent_that_never_finishes_meets_the_request_limit(api, peer):
    await define(api, "list_files", remote_url=peer.url, limits={"model_requests": 3})
    peer.script(*[whole(*call("list_files"))] * 4)
    assert ((await chat(api)).reason, len(peer.requests)) == ("REQUEST_LIMIT", 3)


async def test_an_interrupt_parks_an_attended_run_and_fails_an_unattended_one(cluster, api, remote):
    interrupts = [
        {"id": "i1", "reason": "tool_call", "toolCallId": "c1", "message": "Refund it?"},
        {"id": "i2", "reason": "input", "responseSchema": {"type": "object"}},
        {"id": "i3", "reason": "input", "expiresAt": "2020-01-01T00:00:00Z"},
    ]
    asking = whole(
        *call("refund", order=7), outcome={"type": "interrupt", "interrupts": interrupts}
    )
    remote.script(asking, whole(result("Refunded."), *text("Done.")), asking)
    run = await chat(api, auto=True)
    approval, *questions = run.pending_calls
    assert (approval.tool, approval.arguments["order"]) == ("remote:refund", 7)
    assert (approval.kind, approval.summary) == (
        runs_pb2.PENDING_KIND_APPROVAL,
        "The agent asks: Refund it?",
    )
    await api.ResolveApproval(run_id=run.id, call_id=approval.call_id, approve=True)
    for question in questions:
        await api.SubmitToolResult(run_id=run.id, call_id=question.call_id, content='{"n": 2}')
    assert succeeded(await at_rest(api, run)).reply == "Done."
    assert remote.requests[1].body["resume"] == [
        {"interruptId": "i1", "status": "resolved", "payload": {"approved": True}},
        {"interruptId": "i2", "status": "resolved", "payload": {"n": 2}},
        {"interruptId": "i3", "status": "cancelled"},
    ]

    fired = await fire(cluster, await book(api))
    assert (fired.reason, "Refund it?" in fired.detail) == ("REMOTE_NEEDS_INPUT", True)


async def test_a_firing_has_its_approved_tools_and_endings_and_cannot_book(cluster, api, remote):
    schedule = await book(api, read_only=True)
    forbidden = [
        *call("write_file", path="a.md", content="x"),
        *call("create_schedule", "c2", prompt="More.", when="daily"),
    ]
    remote.script(whole(*forbidden), whole(*call("finish_quietly", "c3")))
    run = succeeded(await fire(cluster, schedule))
    assert (run.quiet, run.denied_tools) == (True, ["write_file", "create_schedule"])
    offered = {tool["name"] for tool in remote.requests[0].body["tools"]}
    assert "finish_quietly" in offered
    assert not offered & {"write_file", "create_schedule"}
    assert (await paths(api), len(await schedules(api)), await texts(api)) == ([], 1, [])

    remote.script(whole(*call("declare_failure", reason="No data.")))
    run = await fire(cluster, schedule)
    assert (run.reason, run.detail) == ("AGENT_DECLARED_FAILURE", "No data.")
    assert "No data." in (await until(lambda: texts(api)))[0]


async def test_a_parked_run_whose_agent_changes_kind_says_so(model, api, peer):
    write = {"path": "a.md", "content": "x"}
    peer.script(whole(*call("write_file", **write)))
    model.script(scripted.call("write_file", **write))
    for before, after in [(peer.url, ""), ("", peer.url)]:
        await define(api, "write_file", remote_url=before)
        run = await chat(api)
        await define(api, "write_file", remote_url=after)
        assert (await approve(api, run)).reason == "AGENT_CHANGED"


async def test_odd_values_in_a_parked_thread_are_no_fault_of_ours(api, remote):
    odd = "a\0\ud83d"
    write = call("write_file", odd, path="a.md", content="x")
    thread = [*text(odd, id=odd), *call(odd, "own", **{odd: odd}), result(odd, "own"), *write]
    remote.script(whole(event("STATE_SNAPSHOT", snapshot={odd: odd}), *thread), whole(*text("OK")))
    succeeded(await approve(api, await chat(api)))
    assert remote.requests[1].results[-1]["toolCallId"] == odd

    deep = event("STATE_SNAPSHOT", snapshot=json.loads("[" * 600 + "]" * 600))
    remote.script(whole(deep, *write), whole(*text("OK")))
    succeeded(await approve(api, await chat(api)))
    copy = {"op": "copy", "from": "/0", "path": "/0"}
    remote.script(whole(deep, event("STATE_DELTA", delta=[copy])))
    assert "nested too deeply" in (await chat(api)).detail


async def test_no_depth_of_an_interrupts_schema_is_a_fault_of_ours(api, remote):
    interrupt = {"id": "i", "reason": "input", "responseSchema": {"a": "DEEP"}}
    ending = json.dumps(FINISHED | {"outcome": {"type": "interrupt", "interrupts": [interrupt]}})
    # Just short of the depth at which parsing gives up.
    for depth in range(sys.getrecursionlimit() - 100, sys.getrecursionlimit(), 10):
        deep = ending.replace('"DEEP"', "[" * depth + "]" * depth)
        remote.script([STARTED, f"data: {deep}\n\n".encode()])
        run = await chat(api)
        assert run.reason in ("", "REMOTE_MALFORMED"), depth


async def test_a_firing_is_skipped_while_the_last_one_is_still_talking(cluster, api, remote):
    remote.script([STARTED, STALL])
    schedule = await book(api)
    await api.TriggerSchedule(id=schedule.id)
    await until(lambda: remote.open)
    await make_due(cluster, schedule)

    async def reasons():
        firings = (await api.ListFirings(schedule_id=schedule.id)).firings
        return [firing.reason for firing in firings if firing.reason]

    assert (await until(reasons), len(remote.requests)) == (["OVERLAP"], 1)
