import json
import secrets
from urllib.parse import quote

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from smallhours import errors
from smallhours_runner.agents.remote.hiding import Hider, Speech
from tests.harness import until
from tests.integration.peer import STALL, STARTED, Peer, call, event, result, text, whole
from tests.runner.agent_setup import approve, book, chat, events, fire, succeeded
from tests.runner.test_erasure import dump

TOKEN = "a-secret-for-the-remote-agent"


async def put(api, url, **fields):
    agent = {"id": "helper", "remote_url": url, "tools": ["write_file"]}
    return await api.PutAgent(agent=agent, **fields)


async def test_a_firing_carries_its_grant_and_every_call_the_agents_token(cluster, api, peer):
    await put(api, peer.url, remote_token=f"Bearer {TOKEN}\n")
    peer.script(whole(*text("Hi.")), [STARTED, STALL])
    succeeded(await chat(api))
    schedule = await book(api)
    firing = (await api.TriggerSchedule(id=schedule.id)).firing
    await until(lambda: peer.open)
    attended, unattended = peer.requests
    assert attended.bearer == TOKEN
    assert [request.headers["X-Smallhours-Token"] for request in peer.requests] == [TOKEN, TOKEN]
    claims = (await api.VerifyGrant(token=unattended.bearer)).claims
    about = unattended.body["forwardedProps"]["smallhours"]
    assert (claims.user_id, claims.schedule_id, claims.run_id) == ("user-1", schedule.id, firing.id)
    assert (about["unattended"], about["scheduleId"]) == (True, schedule.id)

    await api.DeleteSchedule(id=schedule.id)
    await until(lambda: not peer.open)


async def test_a_token_stays_until_it_is_removed_or_the_agent_moves(api, peer):
    async def sent(to):
        to.script(whole(*text("Hi.")))
        succeeded(await chat(api))
        return to.requests[-1].bearer

    await put(api, peer.url, remote_token=TOKEN)
    await put(api, peer.url, remote_token="", validate_only=True)
    await put(api, f"{peer.url}/v2")
    assert await sent(peer) == TOKEN
    async with Peer() as other:
        await put(api, other.url)
        assert await sent(other) == ""
    await put(api, peer.url, remote_token=TOKEN)
    await put(api, peer.url, remote_token="")
    assert await sent(peer) == ""
    for url, token, words in [(peer.url, "short", "16 or more"), ("", TOKEN, "remote_url")]:
        with pytest.raises(errors.InvalidArgument, match=words):
            await put(api, url, remote_token=token)


async def test_a_token_outlasts_a_rotation_of_the_runners_keys(cluster, api, peer):
    async def restart(*keys):
        await cluster.stop("runner")
        await cluster.start("runner", SMALLHOURS_CONNECTOR_KEYS=",".join(keys))

    def sealed():
        return cluster.sql.fetchval("SELECT sealed FROM runner.agent_tokens")

    async def is_resealed():
        return await sealed() != before

    await put(api, peer.url, remote_token=TOKEN)
    old, new = cluster.env["SMALLHOURS_CONNECTOR_KEYS"], secrets.token_urlsafe(32)
    before = await sealed()
    await restart(new)
    assert (await chat(api)).reason == "KEY_MISSING"
    await restart(new, old)
    await until(is_resealed)
    await restart(new)
    peer.script(whole(*text("Hi.")))
    succeeded(await chat(api))
    assert peer.requests[0].bearer == TOKEN


async def test_credentials_follow_no_redirect(cluster, api, remote):
    async with Peer() as other:
        remote.script(web.Response(status=307, headers={"Location": other.url}))
        run = await fire(cluster, await book(api))
        assert (run.reason, other.requests) == ("REMOTE_REFUSED", [])


async def test_an_echoed_credential_is_kept_nowhere(cluster, api, peer, database_url, capfd):
    def everywhere(request):
        secret = request.bearer
        return whole(
            event("STATE_SNAPSHOT", snapshot={"auth": secret}),
            *text("I was sent ", *secret, ".", id="m0"),
            *call(secret, "own", **{secret: secret}),
            result(secret, "own"),
            *call("write_file", secret, path="a.md", content=secret),
            *call(secret, "unknown"),
        )

    def in_a_reply(request):
        return whole(*text(request.bearer[:9], request.bearer[9:]))

    failures = [
        lambda request: web.Response(status=500, text="x" * 450 + request.bearer),
        lambda request: [event("RUN_ERROR", message=request.bearer, code=request.bearer)],
        lambda request: whole(event("MESSAGES_SNAPSHOT", messages=[{"role": request.bearer}])),
        lambda request: [STARTED, *text(request.bearer[:-1])[:2]],
        lambda request: whole(*call("declare_failure", reason=request.bearer)),
        lambda request: whole(
            outcome={"type": "interrupt", "interrupts": [{"id": "i", "reason": request.bearer}]}
        ),
    ]
    await put(api, peer.url, remote_token=TOKEN)
    peer.script(everywhere, in_a_reply, everywhere, in_a_reply, *failures)
    parked = await chat(api)
    kept = [await dump(database_url), str(await api.GetAgent(id="helper"))]
    runs, schedule = [await approve(api, parked)], await book(api)
    runs += [await fire(cluster, schedule) for _ in range(len(failures) + 1)]
    assert [run.reply for run in runs[:2]] == ["[hidden]", "[hidden]"]
    assert (await api.GetFile(path="a.md")).content == b"[hidden]"
    for run in runs:
        kept.append(str(await events(api, run)))
        kept.append("".join(delta.text for delta in await events(api, run, "text")))
    everything = "\n".join([*kept, await dump(database_url), *capfd.readouterr()])
    assert not peer.answers
    for beginning in {request.bearer[:20] for request in peer.requests}:
        assert beginning not in everything
        assert beginning.encode().hex() not in everything


@pytest.mark.parametrize("token", ["Zm9v+YmFyYmF6cXV4/MTIzNA==", "/YmFyYmF6cXV4+MTIzNA"])
async def test_a_token_is_hidden_however_it_is_escaped(api, peer, database_url, token):
    escaped = token.replace("/", r"\/").replace("+", r"\u002B").replace("=", r"\u003d")
    arguments = json.dumps({"path": "a.md", "content": f"\\{token}"}).replace(token, escaped)
    write = event("TOOL_CALL_CHUNK", toolCallId="c1", toolCallName="write_file", delta=arguments)
    refusal = web.Response(status=500, text=f"{escaped} {quote(token, safe='')}")
    await put(api, peer.url, remote_token=token)
    peer.script(whole(write), refusal)
    parked = await chat(api)
    kept = str(parked) + await dump(database_url)
    assert "YmFyYmF6cXV4" not in kept
    assert b"YmFyYmF6cXV4".hex() not in kept
    assert (await approve(api, parked)).detail.endswith("500: [hidden] [hidden]")
    assert (await api.GetFile(path="a.md")).content.endswith(b"[hidden]")


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["s", "sh", "shg_", "g_", "shg_sh", "shg_shx", "x", " "])))
def test_speech_is_hidden_the_same_however_it_is_parted(pieces):
    hide, heard = Hider("shg_shx"), []
    speech = Speech(hide, heard.append)
    for piece in pieces:
        speech.say(piece)
    speech.flush()
    assert "".join(heard) == hide("".join(pieces))


@pytest.mark.parametrize("spelling", ["ab%2Bcd%2Fef", r"ab\u002Bcd\/ef"])
def test_an_escaped_token_is_hidden_wherever_speech_is_parted(spelling):
    for at in range(len(spelling)):
        heard = []
        speech = Speech(Hider("ab+cd/ef"), heard.append)
        speech.say(f"It is {spelling[:at]}")
        assert "".join(heard) == "It is "
        speech.say(f"{spelling[at:]}.")
        speech.flush()
        assert "".join(heard) == "It is [hidden]."
