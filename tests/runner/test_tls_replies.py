import asyncio
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness.model import call
from tests.runner.agent_setup import define
from tests.runner.test_builtin_tools import results
from tests.service.test_tls import issue


class Page(BaseHTTPRequestHandler):
    """HTTP/1.0 with no length, so nothing but the missing words would show a lost end."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!--" + b"x" * int(self.path[1:]) + b"--><p>The end</p>")


@pytest.fixture
async def site(tmp_path):
    files = issue(tmp_path / "authority")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files["SMALLHOURS_TLS_CERT"], files["SMALLHOURS_TLS_KEY"])
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield f"https://127.0.0.1:{server.server_port}", files["SMALLHOURS_TLS_CA"]
        await asyncio.to_thread(server.shutdown)


async def test_a_large_reply_arrives_whole_though_the_server_closes_at_once(model, cluster, site):
    url, authority = site
    await cluster.start("grants", "scheduler")
    # A process, for the event loop that it chooses.
    await cluster.spawn("runner", SMALLHOURS_FETCH_ALLOW="127.0.0.1", SSL_CERT_FILE=authority)
    await define(api := cluster.api(), "fetch_url")
    sizes = range(600_000, 2_000_000, 50_000)
    pages = await results(model, api, *(call("fetch_url", url=f"{url}/{size}") for size in sizes))
    assert [page.splitlines()[-1] for page in pages] == ["The end"] * len(sizes)
