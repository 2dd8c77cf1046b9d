import asyncio
import contextlib
import secrets
import socket
import sys
from pathlib import Path

import pytest
import uvicorn
from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from smallhours import errors
from smallhours.runner.v1 import agents_pb2 as pb
from smallhours.stack.ports import free_port
from tests.harness import until
from tests.harness.model import call, say
from tests.runner.agent_setup import (
    approve,
    book,
    chat,
    define,
    events,
    fire,
    schedules,
    succeeded,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "tool_server.py"
SEARCH, SEND = "mail__search", "mail__send_one"


class Mail:
    """An MCP server on the official SDK, which refuses the token `expired`."""

    def __init__(self, json_response):
        self.calls = []
        server = MCPServer("mail", log_level="ERROR")

        @server.tool()
        def search(context: Context, query: str) -> str:
            """Search the mailbox."""
            self.calls.append(("search", context.headers.get("authorization")))
            if query == "everything":
                return "Letters. " * 300_000
            return f"Two letters about {query}, for {context.headers.get('authorization')}."

        @server.tool(name="send.one")
        def send(to: int) -> str:
            """Send a letter."""
            self.calls.append(("send", to))
            return "Sent."

        self._app = server.streamable_http_app(json_response=json_response)

    async def app(self, scope, receive, send):
        expired = (b"authorization", b"Bearer expired") in scope.get("headers", ())
        await (Response(status_code=401) if expired else self._app)(scope, receive, send)


@pytest.fixture
async def mail(request):
    mail = Mail(json_response=getattr(request, "param", False))
    config = uvicorn.Config(mail.app, interface="asgi3", log_config=None, ws="none")
    server = uvicorn.Server(config)
    server.capture_signals = contextlib.nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        mail.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        yield mail
        server.should_exit = True
        await serving


async def register(api, url, auth=pb.CONNECTOR_AUTH_UNSPECIFIED, reads=("search",)):
    connector = {"id": "mail", "url": url, "auth": auth}
    return (await api.PutConnector(connector=connector, read_tools=reads)).connector


async def connect(api, mail, token, *tools):
    await register(api, mail.url, pb.CONNECTOR_AUTH_USER_TOKEN)
    await api.PutConnectorToken(connector_id="mail", token=token)
    await define(api, SEARCH, *tools)


async def test_a_connectors_tools_are_writes_unless_the_administrator_says(model, api, mail):
    assert (await register(api, mail.url)).tools == [SEARCH, SEND]
    await define(api, SEARCH, SEND)
    model.script(call(SEARCH, query="rent"), call(SEND, to=2**60 + 1), say("Done."))
    run = await chat(api)
    assert [pending.tool for pending in run.pending_calls] == [SEND]
    succeeded(await approve(api, run))
    assert mail.calls == [("search", None), ("send", 2**60 + 1)]
    assert model.requests[-1].results == ["Two letters about rent, for None.", "Sent."]


async def test_a_token_is_encrypted_and_reaches_only_its_connector(model, cluster, api, mail):
    await connect(api, mail, "Bearer token-of-user-1\n")
    model.script(call(SEARCH, query="rent"), say("Two letters."))
    run = succeeded(await fire(cluster, await book(api)))
    assert mail.calls == [("search", "Bearer token-of-user-1")]
    stored = await cluster.sql.fetchval("SELECT sealed FROM runner.connector_tokens")
    assert "token-of" not in f"{stored}{model.requests}{await events(api, run)}"


async def test_a_schedule_cannot_reach_what_its_owner_never_connected(model, cluster, api, mail):
    await connect(api, mail, "token-of-user-1")
    other = cluster.api("user-2")
    await other.AddCredit(pool="POOL_PURCHASED", amount_micros=10**6)
    model.script(call(SEARCH, query="rent"), say("I could not."))
    assert (await fire(cluster, await book(other))).denied_tools == [SEARCH]
    assert (SEARCH in model.requests[0].tools, mail.calls) == (False, [])
    assert "has not connected mail" in model.requests[0].text
    connected = [(await who.ListConnectors()).connectors[0].connected for who in (api, other)]
    assert connected == [True, False]


async def test_an_expired_token_fails_the_run_however_politely_it_ends(model, cluster, api, mail):
    await connect(api, mail, "expired", "list_files")
    model.script(call(SEARCH, query="rent"), call("list_files"), say("Sorry, I could not look."))
    run = await fire(cluster, await book(api))
    assert run.reason == "TOOL_FAILED"
    assert "connect it again" in run.detail
    assert (await schedules(api))[0].failure_count == 1


async def test_one_error_followed_by_recovery_is_a_success(model, cluster, api, mail):
    await connect(api, mail, "token-of-user-1", "list_files")
    for recovery in (call(SEARCH, query="rent"), call("list_files")):
        model.script(call(SEARCH, wrong="rent"), recovery, say("Two letters."))
        run = succeeded(await fire(cluster, await book(api)))
        assert [r.is_error for r in await events(api, run, "tool_result")] == [True, False]


async def test_a_withdrawn_token_or_connector_is_gone_from_the_next_run(model, cluster, api, mail):
    await connect(api, mail, "token-of-user-1")
    schedule = await book(api)
    await fire(cluster, schedule)
    await api.DeleteConnectorToken(connector_id="mail")
    await fire(cluster, schedule)
    await api.DeleteConnector(id="mail")
    await register(api, mail.url)
    await fire(cluster, schedule)
    assert [SEARCH in request.tools for request in model.requests] == [True, False, False]


async def test_a_fetch_is_a_write_beside_a_connector(model, cluster, api, mail):
    await register(api, mail.url)
    await define(api, "fetch_url")
    schedule = await book(api)
    await fire(cluster, schedule)
    await define(api, "fetch_url", SEARCH)
    await fire(cluster, schedule)
    assert ["fetch_url" in request.tools for request in model.requests] == [True, False]
    assert (await book(api)).approved_tools == ["fetch_url"]
    model.script(call("fetch_url", url=mail.url))
    assert [pending.tool for pending in (await chat(api)).pending_calls] == ["fetch_url"]


async def test_tokens_follow_neither_a_redirect_nor_a_new_address(api, mail):
    seen = []

    async def redirect(request):
        seen.append(request.headers["Authorization"])
        raise web.HTTPTemporaryRedirect(mail.url)

    app = web.Application()
    app.router.add_post("/mcp", redirect)
    async with Site(app) as moved:
        with pytest.raises(errors.FailedPrecondition, match="redirects elsewhere"):
            connector = {"id": "mail", "url": str(moved.make_url("/mcp"))}
            await api.PutConnector(connector=connector, discovery_token="expired")
    assert set(seen) == {"Bearer expired"}

    await connect(api, mail, "token-of-user-1")
    assert (await register(api, mail.url, pb.CONNECTOR_AUTH_USER_TOKEN)).connected
    elsewhere = mail.url.replace("127.0.0.1", "localhost")
    assert not (await register(api, elsewhere, pb.CONNECTOR_AUTH_USER_TOKEN)).connected


async def test_a_connector_that_cannot_be_listed_is_not_registered(api, mail):
    with pytest.raises(errors.FailedPrecondition, match="could not be reached"):
        await register(api, f"http://127.0.0.1:{free_port()}/mcp")
    with pytest.raises(errors.InvalidArgument, match=r"'serach', but the server has: search"):
        await register(api, mail.url, reads=["serach"])
    assert not (await api.ListConnectors()).connectors


async def test_tokens_survive_a_key_rotation(model, cluster, api, mail):
    await connect(api, mail, "token-of-user-1")
    sealed = "SELECT sealed FROM runner.connector_tokens"
    old, new = cluster.env["SMALLHOURS_CONNECTOR_KEYS"], secrets.token_urlsafe(32)
    before = await cluster.sql.fetchval(sealed)
    await cluster.stop("runner")
    await cluster.start("runner", SMALLHOURS_CONNECTOR_KEYS=f"{new},{old}")
    await until(lambda: cluster.sql.fetchval(f"{sealed} WHERE sealed <> $1", before))
    await cluster.stop("runner")
    await cluster.start("runner", SMALLHOURS_CONNECTOR_KEYS=new)
    model.script(call(SEARCH, query="rent"), say("Two letters."))
    succeeded(await chat(api))
    assert mail.calls == [("search", "Bearer token-of-user-1")]


async def test_the_example_server_checks_the_runs_grant(model, cluster, api):
    port, tool = free_port(), "tickets__open_tickets"
    url, env = f"http://127.0.0.1:{port}/mcp", {"SMALLHOURS_GRANTS_ADDR": cluster.address("grants")}
    server = await asyncio.create_subprocess_exec(sys.executable, EXAMPLE, str(port), env=env)

    async def registered(auth=pb.CONNECTOR_AUTH_GRANT):
        with contextlib.suppress(errors.FailedPrecondition):
            connector = {"id": "tickets", "url": url, "auth": auth}
            return await api.PutConnector(connector=connector, read_tools=["open_tickets"])

    try:
        await until(registered)
        await define(api, tool)
        schedule = await book(api)
        model.respond = lambda request: say(request.results[0]) if request.results else call(tool)
        assert (await fire(cluster, schedule)).reply == "Renew the certificate"
        assert (await chat(api)).denied_tools == [tool]
        await registered(pb.CONNECTOR_AUTH_UNSPECIFIED)
        assert "The grant was not accepted" in (await fire(cluster, schedule)).detail
    finally:
        server.kill()
        await server.wait()


@pytest.mark.parametrize("mail", [True, False], ids=["json", "stream"], indirect=True)
async def test_a_connectors_answer_is_read_only_up_to_a_limit(model, api, mail):
    await register(api, mail.url)
    await define(api, SEARCH)
    model.script(call(SEARCH, query="everything"), say("Too much."))
    succeeded(await chat(api))
    assert "larger than 2,000,000 bytes" in model.requests[-1].results[0]
