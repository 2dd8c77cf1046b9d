"""Reading a remote agent's response: its spellings, its faults and its limits."""

import json

from aiohttp import web

from smallhours_runner.agents.remote import agent, reading, thread, wire
from tests.integration.peer import DROP, FINISHED, STALL, STARTED, call, event, result, text, whole
from tests.runner.agent_setup import (
    chat,
    paths,
    said,
    succeeded,
)


async def test_every_spelling_of_a_reply_gives_the_same_message(api, remote, monkeypatch):
    monkeypatch.setattr(agent, "LINGER_SECONDS", 0.05)

    def snapshot(request):
        reply = {"id": "m1", "role": "assistant", "content": "Done 🙂"}
        return event("MESSAGES_SNAPSHOT", messages=[*request.body["messages"], reply])

    plain = text("Done 🙂")
    framed = "".join(
        f": hi\r\nevent: x\r\ndata:{json.dumps(e, ensure_ascii=False)[:-1]}\r\ndata: }}\r\n\r\n"
        for e in whole(*plain)
    ).encode()
    spellings = {
        "chunks": whole(
            event("TEXT_MESSAGE_CHUNK", messageId="m1", delta="Done"),
            event("RAW", event={}),
            event("TEXT_MESSAGE_CHUNK", delta=" 🙂"),
        ),
        "only a snapshot": lambda request: whole(snapshot(request)),
        "a stream and a snapshot": lambda request: whole(*plain, snapshot(request)),
        "a snapshot mid-message": lambda request: whole(*plain[:2], snapshot(request), plain[2]),
        "a result": whole(result="Done 🙂"),
        "halves of an emoji, and a NUL": whole(*text("Do\0ne \ud83d", "\ude42")),
        "reopened": whole(*text("Done"), *text(" 🙂")),
        "a later version": whole(event("NEW_THING"), *plain, outcome={"type": "new"}, extra=1),
        "others' words": whole(
            *text("Aside.", id="s", subagentRunId="sub"),
            *plain,
            *text("No.", id="d", role="system"),
        ),
        "CRLF, comments and one byte at a time": [bytes([byte]) for byte in framed],
        "a byte order mark": [b"\xef\xbb\xbf", *whole(*plain)],
        "a sign-off": [*whole(*plain), b"data: [DONE]\n\n"],
        "left open": [*whole(*plain), STALL],
        "dropped after its end": [*whole(*plain), DROP],
    }
    for name, answer in spellings.items():
        remote.script(answer)
        run = await chat(api)
        assert (run.reply, await said(api, run)) == ("Done 🙂", "Done 🙂"), (name, run)


async def test_a_failed_cut_or_malformed_call_runs_no_tool_and_is_never_repeated(
    api, remote, monkeypatch
):
    monkeypatch.setattr(wire, "MAX_EVENT", 20_000)
    monkeypatch.setattr(wire, "MAX_STREAM", 100_000)
    monkeypatch.setattr(reading, "MAX_OUTPUT", 30_000)
    monkeypatch.setattr(thread, "MAX_THREAD", 50_000)
    monkeypatch.setattr(reading, "MAX_ITEMS", 100)
    monkeypatch.setattr(wire, "_MAX_ERRORS", 100)
    write = call("write_file", path="a.md", content="x")
    begun, error = [STARTED, *write], event("RUN_ERROR", message="Out of tea.", code="TEA")
    doubling = [{"op": "copy", "from": "", "path": f"/{n}"} for n in range(60)]
    growing = [[{"op": "add", "path": f"/{n}", "value": "x" * 10_000}] for n in range(6)]
    cases = [
        (web.Response(status=503, text="Busy."), "REMOTE_ERROR", "HTTP 503: Busy."),
        (web.Response(status=401), "REMOTE_REFUSED", "credential"),
        (web.json_response({}), "REMOTE_MALFORMED", "Content-Type"),
        ([error], "REMOTE_ERROR", "(TEA): Out of tea."),
        ([*begun, FINISHED, error], "REMOTE_ERROR", "Out of tea."),
        ([], "REMOTE_CUT", "RUN_FINISHED"),
        (begun, "REMOTE_CUT", "RUN_FINISHED"),
        ([*begun, b"data: [DONE]\n\n"], "REMOTE_CUT", "RUN_FINISHED"),
        ([*begun, b'data: {"type": "RUN_FIN', DROP], "REMOTE_CUT", "RUN_FINISHED"),
        ([*begun, b"data: {oops\n\n"], "REMOTE_MALFORMED", "not JSON"),
        ([*begun, b"data: " + b"[" * 9000 + b"\n\n"], "REMOTE_MALFORMED", "not JSON"),
        ([*begun, b"data: []\n\n"], "REMOTE_MALFORMED", "no type"),
        ([*begun, event("TEXT_MESSAGE_END", messageId=1)], "REMOTE_MALFORMED", "messageId"),
        ([*write, FINISHED], "REMOTE_MALFORMED", "outside a run"),
        ([*begun, STARTED], "REMOTE_MALFORMED", "inside a run"),
        (whole(*write[:2]), "REMOTE_MALFORMED", "still open"),
        (whole(*write[1:]), "REMOTE_MALFORMED", "not open"),
        (whole(write[0], *write), "REMOTE_MALFORMED", "twice"),
        (whole(event("TOOL_CALL_CHUNK", delta="{}")), "REMOTE_MALFORMED", "chunk"),
        (whole(event("CUSTOM", name="on_interrupt", value=1)), "REMOTE_MALFORMED", "LangGraph"),
        ([*begun, b"data: " + b"x" * 30_000, STALL], "REMOTE_TOO_LARGE", "an event"),
        ([*begun, b": hi\n" * 30_000, STALL], "REMOTE_TOO_LARGE", "a stream"),
        (whole(*write, *text(*["x" * 10_000] * 4)), "REMOTE_TOO_LARGE", "text"),
        (whole(*write, event("STATE_DELTA", delta=doubling)), "REMOTE_TOO_LARGE", "a state"),
        (whole(*write, outcome={"type": "cancelled"}), "REMOTE_CANCELLED", "stopped"),
        (whole(*write, *text() * 101), "REMOTE_TOO_LARGE", "messages and calls"),
        (whole(*write, *[result("Again.")] * 101), "REMOTE_TOO_LARGE", "messages and calls"),
        (whole(*(event("STATE_DELTA", delta=d) for d in growing)), "REMOTE_TOO_LARGE", "a state"),
        (whole(event("MESSAGES_SNAPSHOT", messages=[{}] * 101)), "REMOTE_MALFORMED", "101 wrong"),
        (whole(), "EMPTY_REPLY", "without saying"),
    ]
    for number, (answer, reason, words) in enumerate(cases, 1):
        remote.script(answer)
        run = await chat(api, auto=True)
        assert (run.reason, words in run.detail) == (reason, True), (number, run)
        assert len(remote.requests) == number
    assert await paths(api) == []


async def test_the_protocols_lists_are_limited_and_those_in_a_state_are_not(api, remote):
    many = [0] * (wire.MAX_ENTRIES + 1)
    half = {"id": "m", "role": "user", "content": many[::2]}
    for crowded in (
        event("STATE_DELTA", delta=many),
        event("MESSAGES_SNAPSHOT", messages=[half, half]),
        STARTED | {"input": {"tools": many}},
        FINISHED | {"outcome": {"type": "interrupt", "interrupts": many}},
    ):
        remote.script(whole(crowded))
        run = await chat(api)
        assert (run.reason, "list entries" in run.detail) == ("REMOTE_TOO_LARGE", True), run
    remote.script(whole(event("STATE_SNAPSHOT", snapshot={"messages": many}), *text("Done.")))
    assert succeeded(await chat(api)).reply == "Done."


def test_every_list_of_the_protocol_counts_toward_the_limit():
    assert {
        name
        for by_alias in (True, False)
        for model in wire._EVENT.json_schema(by_alias=by_alias)["$defs"].values()
        for name, field in model.get("properties", {}).items()
        if any(kind.get("type") == "array" for kind in field.get("anyOf", [field]))
    } == wire._LISTS
