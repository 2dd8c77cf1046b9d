"""Two ways to visit the page: Chromium, and plain HTTP that fills in forms."""

import contextlib
import shutil
from dataclasses import dataclass

import aiohttp
from aiohttp import test_utils, web
from selectolax.lexbor import LexborHTMLParser

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


async def launch(playwright):
    path = shutil.which("chromium")
    return path and await playwright.chromium.launch(executable_path=path, args=OFFLINE)


async def user_key(api, user="user-1"):
    return await api.CreateKey(key={"user_id": user})


@contextlib.asynccontextmanager
async def gone():
    """The URL of a webhook receiver that answers 410, which is not tried again."""

    async def refuse(_):
        return web.Response(status=410)

    async with test_utils.RawTestServer(refuse) as server:
        yield str(server.make_url("/hook"))


@dataclass
class Seen:
    response: aiohttp.ClientResponse
    source: str

    def __post_init__(self):
        self.status, self.path = self.response.status, self.response.url.path
        self.html = LexborHTMLParser(self.source)
        self.text = " ".join(self.html.body.text().split())

    def texts(self, selector):
        return [" ".join(node.text().split()) for node in self.html.css(selector)]

    def href(self, selector):
        return self.html.css_first(selector).attributes["href"]

    def fields(self, selector):
        """What the browser would send for that form."""
        inputs = self.html.css_first(selector).css("input[type=hidden], input[checked]")
        return [(node.attributes["name"], node.attributes["value"] or "") for node in inputs]


class Visitor:
    def __init__(self, url):
        self.url = url

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(self.url, cookie_jar=aiohttp.CookieJar(unsafe=True))
        return self

    async def __aexit__(self, *_):
        await self.http.close()

    async def get(self, path, **options):
        async with self.http.get(path, **options) as response:
            return Seen(response, await response.text(errors="replace", encoding="utf-8"))

    async def post(self, path, fields=(), **options):
        async with self.http.post(path, data=aiohttp.FormData(fields), **options) as response:
            return Seen(response, await response.text())

    async def sign_in(self, key, user="", **fields):
        return await self.post("/sign-in", {"key": key, "user": user, **fields})
