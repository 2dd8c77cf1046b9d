import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

from tests.harness.model import Reply, call, say
from tests.runner.agent_setup import FILES, book, chat, define, fire, succeeded

PAGE = "<title>Plans</title><script>hidden()</script><p>Pro <b>$12</b></p><a href=/buy>Buy</a>"


@pytest.fixture
async def site():
    seen = []

    async def serve(request):
        seen.append(request.path)
        match request.path:
            case "/page":
                return web.Response(text=PAGE, content_type="text/html")
            case "/deep":
                return web.Response(text="<div>" * 300_000 + "Bottom", content_type="text/html")
            case "/image":
                return web.Response(body=b"\x89PNG", content_type="image/png")
            case "/huge":
                response = web.Response(text="0" * 3_000_000)
                response.enable_compression()
                return response
        return web.Response(status=int(request.path[1:]))

    app = web.Application()
    app.router.add_get("/{path}", serve)
    async with Site(app) as server:
        server.seen = seen
        yield server


async def results(model, api, *calls):
    model.script(Reply(calls=tuple(reply.calls[0] for reply in calls)), say("OK."))
    succeeded(await chat(api, auto=True))
    return model.requests[-1].results


async def test_files_are_written_listed_and_read_in_the_runs_own_workspace(model, cluster, api):
    await define(api, *FILES)
    await cluster.api("user-2").PutFile(path="secret.md", content=b"Theirs")
    await api.PutFile(path="long.txt", content=b"a" * 30_000 + b"tail")
    await api.PutFile(path="saved.csv", content="naïve;1".encode("utf-16"))
    _, listed, read, missing, outside, start, rest, saved = await results(
        model,
        api,
        call("write_file", path="notes/é.md", content="Grüße"),
        call("list_files", prefix="notes/"),
        call("read_file", path="notes/é.md"),
        call("read_file", path="secret.md"),
        call("read_file", path="../private-user-2/secret.md"),
        call("read_file", path="long.txt"),
        call("read_file", path="long.txt", offset="30000"),
        call("read_file", path="saved.csv"),
    )
    assert (listed, read, rest, saved) == ("notes/é.md (7 bytes)", "Grüße", "tail", "naïve;1")
    assert "There is no file" in missing
    assert "must be relative" in outside
    assert start.endswith("call again with offset 30000.]")


async def test_the_channel_is_read_as_quoted_lines_and_can_be_paged(model, api):
    await define(api, "read_channel")
    for text in ("One", "Two", "Three"):
        await api.PostMessage(text=text)
    [page] = await results(model, api, call("read_channel", limit=2, before=3))
    assert [json.loads(line)["text"] for line in page.splitlines()] == ["One", "Two"]


async def test_a_fetch_refuses_a_private_address_by_default(model, api, site):
    await define(api, "fetch_url")
    [refusal] = await results(model, api, call("fetch_url", url=str(site.make_url("/page"))))
    assert ("private address" in refusal, site.seen) == (True, [])


async def test_a_fetch_gives_the_text_of_a_page_within_bounds(model, cluster, site):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    api = cluster.api()
    await define(api, "fetch_url")
    paths = ("/page", "/deep", "/image", "/huge", "/503")
    page, deep, image, huge, down = await results(
        model, api, *(call("fetch_url", url=str(site.make_url(path))) for path in paths)
    )
    assert page.splitlines()[1:] == ["Plans", "Pro $12", "Buy (/buy)"]
    assert deep.endswith("Bottom")
    assert ("not text" in image, "larger than" in huge, "503" in down) == (True, True, True)


@pytest.mark.parametrize(
    ("paths", "reason"),
    [(["/503"], "TOOL_FAILED"), (["/503", "/page"], ""), (["/404"], "")],
    ids=["error", "recovery", "absent"],
)
async def test_a_firing_fails_only_on_an_error_left_standing(model, cluster, site, paths, reason):
    await cluster.start(SMALLHOURS_FETCH_ALLOW="127.0.0.1")
    api = cluster.api()
    await define(api, "fetch_url")
    model.script(*(call("fetch_url", url=str(site.make_url(path))) for path in paths))
    model.script(call("finish_quietly"))
    assert (await fire(cluster, await book(api))).reason == reason
