"""Fetches politely: few requests to a host at once, robots.txt, Retry-After, an honest name."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import aiohttp
from yarl import URL

from smallhours_runner.tools import net

from . import readable, robots, worker
from .page import Unreadable

ROBOT_NAME = "Smallhours"
USER_AGENT = f"{ROBOT_NAME}/0.1 (Competitor Watch; an automated check of pages for changes)"
PER_HOST = 2
AT_ONCE = 16
LONGEST_WAIT_SECONDS = 20

_HEADERS = {"User-Agent": USER_AGENT, "Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
_REDIRECTS = (301, 302, 303, 307, 308)
_ROBOTS_BYTES = 512_000


@dataclass
class _Host:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(PER_HOST))
    next_request: float = 0.0
    crawl_delay: float = 0.0
    # Long pauses that it asked for. One may be about one page; after two it is left alone.
    refusals: int = 0


class Fetcher:
    """The requests of one run."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._hosts: dict[str | None, _Host] = defaultdict(_Host)
        self._robots: dict[URL, str | Unreadable] = {}
        self._robots_locks: dict[URL, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._permitted: set[URL] = set()

    async def get(self, url: str, validators: Mapping[str, str], landed: str = "") -> net.Response:
        """A 2xx reply, or a 304 if `validators` still hold for the address `landed`."""
        target = URL(url)
        for _ in range(net.MAX_REDIRECTS):
            await self._obey_robots(target)
            reply = await self._request(target, validators if str(target) == landed else {})
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                readable.check_landing(url, reply.url)
                _check_status(reply, bool(validators))
                return reply
            try:
                target = net.check_url(str(target.join(URL(reply.headers["Location"]))))
            except (net.FetchError, ValueError):
                raise Unreadable("it redirects to something that is not a web address") from None
            target = target.with_fragment(None)
        raise Unreadable("it redirects in a loop")

    def is_slow(self, url: str) -> bool:
        """Whether the site's Crawl-delay makes a second look too dear."""
        return self._hosts[URL(url).host].crawl_delay > 2

    async def _obey_robots(self, url: URL) -> None:
        if url in self._permitted:
            return
        origin = url.origin()
        async with self._robots_locks[origin]:
            if origin not in self._robots:
                try:
                    self._robots[origin] = await self._read_robots(origin)
                except Unreadable as error:
                    self._robots[origin] = error
        rules = self._robots[origin]
        if isinstance(rules, Unreadable):
            raise Unreadable(rules.cause, rules.kind)
        if rules:
            allowed, delay = await worker.call(robots.consult, rules, str(url), ROBOT_NAME)
            self._hosts[url.host].crawl_delay = delay
            if not allowed:
                raise Unreadable("its robots.txt disallows this page")
        self._permitted.add(url)

    async def _read_robots(self, origin: URL) -> str:
        # RFC 9309: with a 4xx there are no rules; with a 5xx nothing may be fetched.
        reply = await self._request(origin / "robots.txt", {}, follow_redirects=True)
        if reply.status >= 500:
            raise Unreadable(f"the site answers HTTP {reply.status} for robots.txt", "passing")
        return (
            reply.body[:_ROBOTS_BYTES].decode("utf-8-sig", "replace") if reply.status == 200 else ""
        )

    async def _request(
        self, url: URL, headers: Mapping[str, str], follow_redirects: bool = False
    ) -> net.Response:
        host = self._hosts[url.host]
        async with host.slots:
            for _ in range(2):
                while (wait := host.next_request - time.monotonic()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(wait)
                if host.refusals >= 2:
                    raise Unreadable("the site asked us to come back later", "passing")
                host.next_request = time.monotonic() + host.crawl_delay
                reply = await self._send(url, headers, follow_redirects)
                pause = _retry_after(reply)
                if pause is None:
                    break
                if pause > LONGEST_WAIT_SECONDS:
                    host.refusals += 1
                    break
                host.next_request = max(host.next_request, time.monotonic() + pause)
        return reply

    async def _send(self, url: URL, headers: Mapping[str, str], follow: bool) -> net.Response:
        try:
            async with self._slots:
                return await net.fetch(
                    self._session,
                    str(url),
                    headers={**_HEADERS, **headers},
                    follow_redirects=follow,
                )
        except net.AddressRefused as error:
            raise Unreadable(str(error)) from None
        except net.FetchError as error:
            raise Unreadable(str(error), "passing") from None


def _check_status(reply: net.Response, is_conditional: bool) -> None:
    status = reply.status
    if 200 <= status < 300 or (status == 304 and is_conditional):
        return
    if status in (404, 410):
        raise Unreadable(f"it is gone (HTTP {status})", "gone")
    if status == 401:
        raise Unreadable("it asks for a login (HTTP 401)")
    if status == 403 or "cf-mitigated" in reply.headers:
        raise Unreadable(f"a bot wall or a login refuses us (HTTP {status})")
    if status == 429:
        raise Unreadable("the site is limiting requests (HTTP 429)", "passing")
    raise Unreadable(f"it answers with an error (HTTP {status})", "passing")


def _date(header: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _retry_after(reply: net.Response) -> float | None:
    if reply.status not in (429, 503):
        return None
    header = reply.headers.get("Retry-After", "").strip()
    if header.isdecimal():
        return float(header)
    moment = _date(header)
    return (moment - datetime.now(UTC)).total_seconds() if moment else None


def validators_of(reply: net.Response) -> dict[str, str]:
    """The headers that ask whether this reply still holds."""
    if (etag := reply.headers.get("ETag", "")) and etag.isascii():
        return {"If-None-Match": etag}
    # A page saved a moment ago may be saved again within the same second (RFC 9110, 8.8.2.2).
    header = reply.headers.get("Last-Modified", "")
    modified, sent = _date(header), _date(reply.headers.get("Date", ""))
    if modified and sent and header.isascii() and sent - modified >= timedelta(minutes=1):
        return {"If-Modified-Since": header}
    return {}
