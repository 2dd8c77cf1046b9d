"""Who gets in, and what another site can make a browser do."""

import asyncio
import os
import re
import signal
import sys

import pytest

from smallhours.console import guard, sessions
from smallhours.console.server import serving
from smallhours.settings import SettingError
from smallhours.stack.ports import free_port
from tests.console.visitors import Visitor, user_key
from tests.harness import until
from tests.scheduler import steps


async def test_the_link_works_once_and_outlasts_a_stack_that_is_down(cluster, console, visitor):
    link = console.link.removeprefix(console.url)
    down = await visitor.get(link)
    assert (down.status, "grants service cannot be reached" in down.text) == (503, True)
    assert "127.0.0.1" not in down.text

    await cluster.start()
    assert (await visitor.get(link)).texts("h1") == ["Routines"]
    async with Visitor(console.url) as second:
        assert "has been used" in (await second.get(link)).text
        assert (await second.get("/")).path == "/sign-in"


async def test_only_a_key_that_works_signs_in(api, visitor):
    key = (await user_key(api)).secret
    service = (await api.CreateKey(key={"role": "ROLE_SERVICE"})).secret
    wrong = [("", ""), (key[:-2], ""), ("ключ", ""), ("k" * 9000, ""), (key, "user-2")]
    for given, user in [*wrong, (service, ""), (service, "a\0b")]:
        seen = await visitor.sign_in(given, user)
        assert (seen.status, len(seen.texts("[role=alert]"))) == (403, 1), (given, user)
        assert key[:-2] not in seen.source
        assert not visitor.http.cookie_jar

    assert (await visitor.sign_in(f" {key}\r\n")).texts(".who bdi") == ["user-1"]
    assert (await visitor.sign_in(service, "Zoë")).texts(".who bdi") == ["Zoë"]


async def test_a_cookie_is_worthless_after_signing_out(api, console, visitor):
    seen = await visitor.sign_in((await user_key(api)).secret)
    [cookie] = seen.response.history[0].cookies.values()
    assert (cookie["httponly"], cookie["samesite"]) == (True, "Lax")
    copied = {"Cookie": f"{cookie.key}={cookie.value}"}
    async with Visitor(console.url) as other:
        assert (await other.get("/", headers=copied)).path == "/"
        await visitor.post("/sign-out", seen.fields(".who"))
        assert (await other.get("/", headers=copied)).path == "/sign-in"


async def test_a_revoked_key_is_signed_out(api, visitor):
    made = await user_key(api)
    await visitor.sign_in(made.secret)
    await api.RevokeKey(id=made.key.id)

    async def signed_out():
        return "your key no longer works" in (await visitor.get("/")).text

    await until(signed_out)
    assert not visitor.http.cookie_jar


async def test_a_form_from_elsewhere_changes_nothing(api, visitor):
    schedule, key = await steps.book(api), (await user_key(api)).secret
    earlier = (await visitor.sign_in(key)).fields(".actions")
    own = (await visitor.sign_in(key)).fields(".actions")
    pause = f"/routines/{schedule.id}/pause"
    for fields, headers in [
        ({"csrf": ""}, {}),
        ({"csrf": "é"}, {}),
        (earlier, {}),
        (own, {"Origin": "http://127.0.0.1:1"}),
        (own, {"Origin": "null"}),
        (own, {"Sec-Fetch-Site": "same-site"}),
    ]:
        assert (await visitor.post(pause, fields, headers=headers)).status == 403
    assert (await visitor.get(pause)).status == 404
    elsewhere = {"Origin": "https://example.com"}
    assert (await visitor.post("/sign-in", {"key": key}, headers=elsewhere)).status == 403
    assert await steps.get(api, schedule) == schedule
    assert "Paused “" in (await visitor.post(pause, own)).text


async def test_signing_in_leads_back_to_the_page_asked_for_and_never_off_the_site(api, visitor):
    key, path = (await user_key(api)).secret, f"/routines/{(await steps.book(api)).id}"
    asked = dict((await visitor.get(path)).fields("form"))
    assert (await visitor.sign_in(key, **asked)).path == path
    for away in ("//example.com", "/\\example.com", "https://example.com", "/\t/example.com"):
        seen = await visitor.post("/sign-in", {"key": key, "next": away}, allow_redirects=False)
        assert seen.response.headers["Location"] == "/"


async def test_it_answers_only_to_its_own_name(console, visitor):
    link = console.link.removeprefix(console.url)
    for host in ("example.com", "localhost.example.com", "a@localhost", "localhost:x", "[", ""):
        assert (await visitor.get(link, headers={"Host": host})).status == 421, host
    for host in ("localhost:8080", "[::1]:7450", "127.0.0.1"):
        seen = await visitor.get("/sign-in", headers={"Host": host})
        assert seen.status == 200
        assert "default-src 'none'" in seen.response.headers["Content-Security-Policy"]


async def test_behind_a_proxy_the_cookie_is_secure_and_there_is_no_link(cluster, api):
    env, port = cluster.env | {"SMALLHOURS_API_KEY": cluster.admin_key}, free_port()
    proxied = {"Host": "routines.example.com", "Origin": "https://routines.example.com"}
    async with (
        serving(env, "127.0.0.1", port, "https://Routines.example.com:443/") as console,
        Visitor(f"http://127.0.0.1:{port}") as visitor,
    ):
        assert console.link == ""
        assert (await visitor.get("/sign-in")).status == 421
        form = {"key": cluster.admin_key}
        seen = await visitor.post("/sign-in", form, headers=proxied, allow_redirects=False)
    assert seen.response.cookies["__Host-smallhours"]["secure"]


@pytest.mark.parametrize(
    ("host", "url", "said"),
    [
        ("0.0.0.0", "", "give --url"),
        ("", "", "give --url"),
        ("0.0.0.0", "http://routines.example.com", "https://"),
        ("127.0.0.1", "routines.example.com", "a scheme and a host"),
        ("127.0.0.1", "https://example.com/routines", "no path"),
    ],
)
def test_a_setup_that_is_unsafe_or_cannot_work_is_refused(host, url, said):
    with pytest.raises(SettingError, match=said):
        guard.place(host, url, {})


def test_sessions_and_links_expire_and_one_key_cannot_crowd_out_another():
    kept = sessions.Sessions()

    def sign_in(key_id):
        return kept.open(sessions.Session(None, "key", key_id, "user-1", False, started=0))

    other, own = sign_in("other"), [sign_in("busy") for _ in range(sessions.MOST + 1)]
    assert sum(bool(kept.find(token, 1)) for token in own) == sessions.MOST_PER_KEY_AND_USER
    assert kept.find(other, sessions.LIFETIME_SECONDS - 1)
    assert not kept.find(other, sessions.LIFETIME_SECONDS)
    link = kept.make_link("key", "user-1", 0)
    assert kept.find_link(link, sessions.LINK_SECONDS - 1) == ("key", "user-1")
    assert not kept.find_link(link, sessions.LINK_SECONDS)


async def test_the_command_prints_a_link_and_stops_cleanly(cluster, api):
    env = os.environ | cluster.env | {"SMALLHOURS_HOME": str(cluster.folder / "home")}
    env |= {"SMALLHOURS_API_KEY": cluster.admin_key, "SMALLHOURS_USER": "user-1"}
    pipe = asyncio.subprocess.PIPE

    def console(port):
        command = sys.executable, "-m", "smallhours", "console", "--port", port
        return asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=pipe)

    process = await console("0")
    try:
        said = (await process.stdout.readuntil(b"Ctrl-C")).decode()
        url, port, link = re.search(r"(http://127.0.0.1:(\d+))(/link/\S+)", said).groups()
        async with Visitor(url) as visitor:
            assert (await visitor.get(link)).texts(".who bdi") == ["user-1"]
        _, complaint = await (await console(port)).communicate()
        assert complaint.decode().startswith(f"error: Cannot listen on 127.0.0.1, port {port}")
    finally:
        process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")
    assert cluster.admin_key not in said
