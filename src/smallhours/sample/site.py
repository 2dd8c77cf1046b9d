"""Serves the sample pages on loopback, from a thread."""

import contextlib
import random
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from smallhours.sample import pages

PROMPT = "Check our competitors every Monday, and email me the report."

_WATCHLIST = """\
name,url,brief
Lanternfish pricing,{url}/pricing,Plan prices and limits
Lanternfish changelog,{url}/changelog,New features
Lanternfish customers,{url}/customers,Who they sell to
Lanternfish home,{url}/,Keep an eye on prices and stuff
Lanternfish pricing again,{url}/pricing/,
Tidewater,,The new one from the trade show
"""


class Site:
    """The site in some `week`. Noise moves every week; `pages.PLANTED` says when news does."""

    def __init__(self, url: str, seed: int) -> None:
        self.url = url
        self.week = 0
        self.watchlist = _WATCHLIST.format(url=url).encode()
        self.chance = random.Random(seed)

    def advance(self) -> list[str]:
        """Go to the next week, and give the phrases that its report must quote."""
        self.week += 1
        return [edit.new or edit.old for edit in pages.PLANTED if edit.week == self.week]


@contextlib.contextmanager
def serve(port: int = 0, seed: int = 0) -> Iterator[Site]:
    """The runner reaches the site only if SMALLHOURS_FETCH_ALLOW lists 127.0.0.1."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            html = pages.render(self.path, site.week, site.chance)
            if html is None:
                self.send_error(404)
                return
            body = html.encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Stay out of the demo's output."""

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        site = Site(f"http://127.0.0.1:{server.server_port}", seed)
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield site
        finally:
            server.shutdown()
            thread.join()
