import io
import json
import signal

import pytest

from smallhours import sample
from tests.cli.terminal import terminal
from tests.harness import until
from tests.harness.model import call, say, stall

HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\rd\u202ee [bold]f"


def reminder(name, *more, prompt="Stretch"):
    when = ("--when", "0 9 * * *", "--agent", "reminder")
    return "schedules", "create", prompt, *when, "--name", name, *more


async def test_a_schedule_is_booked_in_the_terminals_zone_and_steered_by_name(api, shell):
    booked = await shell.json(*reminder("Stand-up", "--budget", "0.50/day", "--label", "a=b=c"))
    assert booked["time_zone"] == "Europe/Berlin"
    assert (booked["budget"]["amount_micros"], booked["labels"]) == ("500000", {"a": "b=c"})
    assert "09:00" in await shell.ok("schedules", "list")

    edited = await shell.json("schedules", "edit", booked["id"][-8:], "--budget", "")
    assert "budget" not in edited
    assert all(edited[kept] == booked[kept] for kept in ("labels", "when", "next_run_time"))

    assert await shell.ok("schedules", "trigger", "stand-up", "--follow") == "Stretch\n"
    assert "Triggered by hand" in await shell.ok("schedules", "show", "Stand-up")
    assert "is paused" in await shell.ok("schedules", "pause", "Stand-up")
    assert "Next run" in await shell.ok("schedules", "resume", "Stand-up")
    await shell.ok("schedules", "delete", "Stand-up")
    assert await shell.json("schedules", "list") == []


async def test_a_name_that_fits_two_schedules_changes_neither(api, shell):
    for _ in range(2):
        await shell.ok(*reminder("Twin"))
    result = await shell("schedules", "delete", "Twin")
    assert (result.code, "fits 2 schedules" in result.err) == (2, True)
    listed = await shell("schedules", "list", "--limit", "1", "--json")
    assert (len(json.loads(listed.out)), "There are more" in listed.err) == (1, True)


async def test_mistakes_and_refusals_are_one_message_and_an_honest_code(api, shell, tmp_path):
    for code, said, arguments in [
        (2, "Did you mean", ["shedules"]),
        (2, "after the command", ["--json", "runs", "list"]),
        (2, "needs quotes", ["schedules", "preview", "0", "9", "*"]),
        (2, "5/month", reminder("x", "--budget", "5")),
        (2, "IANA", reminder("x", "--time-zone", "Mars", "--until", "2061-01-01")),
        (2, "no comma", ["credits", "add", "1,000"]),
        (2, "not valid UTF-8", ["channels", "post", "caf\udce9"]),
        (2, "No such file", ["files", "put", tmp_path / "absent"]),
        (2, "Is a directory", ["apply", "-f", tmp_path]),
        (2, "over the limit", ["files", "put", "/dev/zero"]),
        (2, "--limit", ["runs", "list", "--limit", "9" * 12]),
        (2, "add --yes", ["users", "erase", "user-1"]),
        (1, "TOO_FREQUENT", ["schedules", "preview", "minutely"]),
        (1, "No run is called", ["runs", "follow", "abcdef12"]),
    ]:
        result = await shell(*arguments)
        assert (result.code, result.out) == (code, ""), result
        assert result.err.startswith("error: ") and said in result.err


async def test_a_slip_that_would_reach_further_than_meant_changes_nothing(api, shell):
    await shell.ok(*reminder("Theirs", "--user", "user-2"))
    await shell.ok("channels", "create", "team")
    for slip in (
        ("schedules", "delete", "Theirs", "--user", ""),
        ("channels", "members", "team", "--set", "user-1,user-2"),
        ("channels", "members", "team", "--set"),
        ("keys", "create", "--role", "service", "--user", "user-2"),
    ):
        assert (await shell(*slip)).code == 2, slip
    assert len(await shell.json("schedules", "list", "--everyone")) == 1
    assert await shell.ok("channels", "members", "team") == "user-1\n"
    assert [key["role"] for key in await shell.json("keys", "list")] == ["ROLE_ADMIN"]


async def test_a_thing_is_found_by_the_name_that_is_shown(api, shell):
    await shell.ok(*reminder("Caf\xe9 run"))
    assert "Channel         private" in await shell.ok("schedules", "show", "Cafe\u0301\xa0run")
    await shell.ok("channels", "post", "Hello")
    assert "Hello" in await shell.ok("messages", "--channel", "private")


async def test_a_first_mistake_is_answered_with_the_way_on(api, shell):
    assert "SMALLHOURS_MODEL" in (await shell("chat", "Hello")).err
    assert "No such file" in (await shell("files", "put", "~$list.csv")).err
    assert "a --" in (await shell("channels", "post", "- milk")).err
    await shell.ok("channels", "post", "--", "- milk")


async def test_no_control_sequence_reaches_the_terminal(api, shell):
    await api.PutFile(path="a.txt", content=HOSTILE.encode())
    booked = await shell.json(*reminder(HOSTILE, prompt=HOSTILE))
    printed = await shell.ok("schedules", "trigger", booked["id"], "--follow")
    for command in (["schedules", "list"], ["schedules", "show", booked["id"]], ["messages"]):
        printed += await shell.ok(*command) + await shell.ok(*command, "--json")
    printed += await shell.ok("runs", "list") + (await shell("runs", "show", HOSTILE)).err
    async with terminal("files", "get", "a.txt") as shown:
        await shown.expect("[bold]f")
        printed += shown.screen
    assert printed.count("[bold]f") >= 9
    assert not set(printed) & set("\x1b\x07\x9b\r\u202e")
    assert await shell.ok("files", "get", "a.txt") == HOSTILE


async def test_a_table_fits_eighty_columns_and_keeps_ids_whole(api, shell):
    booked = await shell.json(*reminder("A long name, 長い名前 " * 6))
    async with terminal("schedules", "list") as shown:
        assert await shown.process.wait() == 0
        assert booked["id"][-8:] in shown.screen
        assert max(len(line.encode("shift_jis")) for line in shown.screen.splitlines()) <= 80
    assert len((await shell.ok("schedules", "list")).splitlines()) == 2


async def test_administration_reaches_all_three_services(api, shell, monkeypatch):
    await shell.ok("credits", "add", "0.1")
    await shell.ok("credits", "adjust", "-0.000001", "--reason", "refund", "--reference", "r-1")
    assert "$0.099999" in await shell.ok("credits", "balance")
    assert "refund" in await shell.ok("credits", "ledger")
    await shell.ok("agents", "put", "digest", "--instructions", "Be brief.", "--tool", "read_file")
    await shell.ok("agents", "grant", "digest", "write_file", "list_files")
    agent = await shell.json("agents", "revoke", "digest", "read_file")
    assert agent["instructions"] == "Be brief."
    assert set(agent["tools"]) == {"write_file", "list_files"}
    await shell.ok(*reminder("x"))
    secret = (await shell.ok("keys", "create", "laptop")).strip()

    entries = await shell.json("audit")
    assert [entry["service"] for entry in entries[:3]] == ["grants", "scheduler", "runner"]

    with monkeypatch.context() as patch:
        patch.setenv("SMALLHOURS_API_KEY", secret)
        assert [key["name"] for key in await shell.json("keys", "list")] == ["laptop"]
        assert (await shell("credits", "add", "5")).code == 1
    assert "revoke_time" in await shell.json("keys", "revoke", "laptop")
    assert "Erased" in await until(lambda: erased(shell))


async def erased(shell):
    said = await shell.ok("users", "erase", "user-1", "--yes")
    return said.startswith("Erased") and said


async def test_a_webhook_shows_its_secret_once(cluster, shell):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    made = await shell.json("webhooks", "create", "http://127.0.0.1:9/hook", "--format", "text")
    listed = await shell.ok("webhooks", "list")
    assert made["secret"].startswith("whsec_") and made["secret"] not in listed
    await shell.ok("webhooks", "delete", listed.splitlines()[1].split()[0])
    assert await shell.json("webhooks", "list") == []


async def test_doctor_names_each_fault_and_its_mend(cluster, shell, monkeypatch):
    down = await shell("doctor")
    assert (down.code, "smallhours up" in down.out) == (1, True)
    assert (await shell("schedules", "list")).code == 3

    await cluster.start(SMALLHOURS_SWEEP="off")
    await shell.ok("firing", "hold", "--agent", "reminder")
    found = await shell("doctor", "--json")
    mends = " ".join(finding["mend"] for finding in json.loads(found.out)["findings"])
    assert "smallhours sweep" in mends and "firing release --agent reminder" in mends
    assert (await shell(*reminder("x"))).err.count("No sweeper is alive") == 1

    await shell.ok("firing", "release", "--agent", "reminder")
    await cluster.start("scheduler")
    await until(lambda: is_well(shell))
    with monkeypatch.context() as patch:
        patch.setenv("SMALLHOURS_API_KEY", "shk_wrong")
        assert "The key is refused" in (await shell("doctor")).out


async def is_well(shell):
    return (await shell("doctor")).code == 0


async def test_each_watch_has_its_own_channel_and_a_repeat_updates_it(cluster, shell, tmp_path):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    first, second = tmp_path / "watchlist.csv", tmp_path / "other" / "watchlist.csv"
    second.parent.mkdir()
    with sample.serve() as site:
        first.write_bytes(site.watchlist)
        second.write_text(site.url)
        assert (await shell("watch", first, "--when", "minutely")).code == 1
        assert "watchlist" not in await shell.ok("channels", "list")

        assert "baseline" in await shell.ok("watch", first, "--when", "0 8 * * 1")
        other = (await shell.json("watch", second, "--when", "daily"))["schedule"]
        changes = site.advance()
        again = await shell.json("watch", first, "--when", "0 9 * * 1")

    assert (again["schedule"]["name"], other["name"]) == ("watchlist", "watchlist-2")
    assert again["schedule"]["channel_id"] != other["channel_id"]
    assert [each["when"] for each in await shell.json("schedules", "list")] == [
        "daily",
        "0 9 * * 1",
    ]
    report = await shell.ok("files", "get", "reports/latest.md", "--channel", "watchlist")
    assert changes and all(change in report for change in changes)
    assert await shell.ok("files", "get", "watchlist.csv", "--channel", "watchlist-2") == site.url


@pytest.fixture
async def assistant(model, api, shell):
    await shell.ok("credits", "add", "5")
    await shell.ok("agents", "put", "assistant", "--tool", "create_schedule,write_file")
    return model


async def test_chat_asks_before_booking_and_shows_what_the_schedule_posts(assistant, shell):
    booking = call("create_schedule", prompt="Say hello.", when="0 9 * * *", name="Hello")
    assistant.script(booking, say("Not booked."), booking, say("Booked."), say("Hello from afar."))
    async with terminal("chat") as chat:
        for answer, reply in [("make it later\n", "Not booked."), ("y\n", "Booked.")]:
            await chat.expect("you> ")
            chat.type("Greet me daily\n")
            await chat.expect("(Europe/Berlin)")
            await chat.expect("May write with  write_file")
            await chat.expect("Approve?")
            assert await shell.json("schedules", "list") == []
            chat.type(answer)
            await chat.expect(reply)
        assert "make it later" in json.dumps(assistant.requests[1].body)
        await shell.ok("schedules", "trigger", "Hello")
        await chat.expect("Hello from afar.")

        assistant.script(stall("Thinking "))
        chat.type("Ponder\n")
        await chat.expect("Thinking")
        chat.process.send_signal(signal.SIGINT)
        await chat.expect("Run cancelled.")
        await chat.expect("you> ")
        chat.type("/quit\n")
        assert await chat.process.wait() == 0


async def test_piped_input_approves_nothing(assistant, shell, monkeypatch):
    assistant.script(call("write_file", path="a.md", content="A"), say("Written."))
    monkeypatch.setattr("sys.stdin", io.StringIO("Write it\ny\ny\n"))
    parked = await shell("chat")
    (run,) = await shell.json("runs", "list", "--state", "parked")
    assert (parked.code, f"runs approve {run['id'][-8:]}" in parked.err) == (1, True)
    assert await shell.json("files", "list") == []

    await shell.ok("runs", "approve", run["id"][-8:])
    events = (await shell.ok("runs", "follow", run["id"], "--json")).splitlines()
    assert json.loads(events[-1])["ended"]["reply"] == "Written."
    assert await shell.ok("files", "get", "a.md") == "A"


async def test_a_failed_run_is_a_failed_command(model, api, shell):
    await shell.ok("agents", "put", "assistant")
    result = await shell("chat", "Hello")
    assert (result.code, "INSUFFICIENT_CREDIT" in result.err) == (1, True)
