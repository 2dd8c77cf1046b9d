"""Sends deliveries. Each webhook has its own task under a lease, so a slow one delays no other.

If this replica dies, the lease runs out and another goes on. A request that was in flight is then
sent again under the same id, by which the receiver can tell.
"""

import asyncio
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple

import structlog

from smallhours.runner.v1 import feed_pb2 as pb
from smallhours.service import telemetry
from smallhours.service.cipher import Undecryptable
from smallhours.service.db import Row
from smallhours.service.loops import describe, is_outage
from smallhours_runner import settings
from smallhours_runner.feed import deliveries, fanout, payloads, reader, webhooks
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import net

MAX_ATTEMPTS = 10
TIMEOUT_SECONDS = 15.0
MAX_REST_SECONDS = 3600
_POLL_SECONDS = 0.5
# A visit starts no request after this long, which leaves its lease time for the last one.
_VISIT_SECONDS = 10.0
_LEASE = timedelta(seconds=40)
_MAX_VISITS = 500
# The whole feed as JSON is too much to send one at a time, and its entries carry their own order.
_FEED_WIDTH = 16

_OUTCOMES: dict[int, str] = {
    pb.DELIVERY_STATE_PENDING: "will_retry",
    pb.DELIVERY_STATE_DELIVERED: "delivered",
    pb.DELIVERY_STATE_FAILED: "failed",
}
ATTEMPTS = telemetry.counter(
    "smallhours_webhook_attempts", "Attempts to deliver", "outcome", _OUTCOMES.values()
)

log = structlog.get_logger()


class Attempt(NamedTuple):
    detail: str
    delivered: bool = False
    hopeless: bool = False
    # How long the receiver asked to be left alone.
    rest: timedelta = timedelta()


def judge(status: int, retry_after: str, backoff: timedelta) -> Attempt:
    detail = f"The receiver answered {status}."
    if 200 <= status < 300:
        return Attempt(detail, delivered=True)
    if 300 <= status < 400:
        detail += " Redirects are not followed."
    rest = backoff if status == HTTPStatus.TOO_MANY_REQUESTS else timedelta()
    if retry_after.isascii() and retry_after.isdigit():
        rest = timedelta(seconds=min(float(retry_after), MAX_REST_SECONDS))
    return Attempt(detail, hopeless=status == HTTPStatus.GONE, rest=rest)


def next_state(attempt: Attempt, earlier: int, backoff: timedelta) -> tuple[int, timedelta | None]:
    """The state after this attempt and `earlier` others, and the wait until the next one."""
    if attempt.delivered:
        return pb.DELIVERY_STATE_DELIVERED, None
    if attempt.hopeless or earlier + 1 >= MAX_ATTEMPTS:
        return pb.DELIVERY_STATE_FAILED, None
    wait = min(backoff, deliveries.MAX_AGE) * 3**earlier * random.uniform(1, 1.1)
    return pb.DELIVERY_STATE_PENDING, max(wait, attempt.rest)


class Sender:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._db = runtime, runtime.db
        self._backoff = settings.WEBHOOK_BACKOFF(runtime.env)
        self._visits: set[asyncio.Task[None]] = set()
        self._draining = False
        self.wake: Callable[[], None] = lambda: None

    async def step(self) -> float | None:
        if not (head := await webhooks.head(self._db.pool)):
            return None
        more = await fanout.queue_deliveries(self._db, *head)
        for webhook in await webhooks.claim(self._db.pool, _MAX_VISITS - len(self._visits), _LEASE):
            visit = asyncio.create_task(self._visit(webhook))
            self._visits.add(visit)
            visit.add_done_callback(self._visited)
        return 0 if more else _POLL_SECONDS

    async def drain(self, seconds: float) -> None:
        self._draining = True
        if self._visits:
            for visit in (await asyncio.wait(self._visits, timeout=seconds))[1]:
                visit.cancel()
            await asyncio.gather(*self._visits, return_exceptions=True)

    def _visited(self, visit: asyncio.Task[None]) -> None:
        self._visits.discard(visit)
        if visit.cancelled() or not (error := visit.exception()):
            self.wake()
        elif is_outage(error):
            log.warning("webhook is waiting", error=describe(error))
        else:
            log.error("webhook failed", exc_info=error)

    async def _visit(self, webhook: Row) -> None:
        whole_feed = webhook["channel_id"] is None and webhook["format"] != pb.WEBHOOK_FORMAT_TEXT
        width = _FEED_WIDTH if whole_feed else 1
        deadline, rest = time.monotonic() + _VISIT_SECONDS, timedelta()
        while not (rest or self._draining or time.monotonic() > deadline):
            if not (due := await deliveries.due(self._db.pool, webhook["id"], width)):
                break
            rest = await self._send(webhook, due)
        await webhooks.release(self._db, webhook, rest)

    async def _send(self, webhook: Row, due: list[Row]) -> timedelta:
        """Tries each once. Gives the rest that the receiver asked for."""
        references = [deliveries.reference(row) for row in due]
        entries = [entry async for _, entry in reader.load(self._db.pool, references)]
        attempts = await asyncio.gather(
            *(
                self._attempt(webhook, str(row["id"]), e)
                for row, e in zip(due, entries, strict=True)
            )
        )
        results = []
        for row, attempt in zip(due, attempts, strict=True):
            state, wait = next_state(attempt, row["attempts"], self._backoff)
            results.append((row["id"], state, attempt.detail, wait))
            ATTEMPTS.labels(_OUTCOMES[state]).inc()
            if state == pb.DELIVERY_STATE_FAILED:
                about = {name: str(row[name]) for name in ("webhook_id", "run_id", "schedule_id")}
                log.warning("delivery failed", delivery_id=str(row["id"]), **about)
        await deliveries.record(self._db.pool, results)
        return max(attempt.rest for attempt in attempts)

    async def _attempt(self, webhook: Row, delivery_id: str, entry: pb.FeedEntry | None) -> Attempt:
        if not entry:
            return Attempt("Its entry was deleted before it could be sent.", hopeless=True)
        try:
            url, secret = webhooks.url_and_secret(self._runtime.cipher, webhook)
            body = payloads.body(entry, webhook["format"])
            reply = await net.fetch(
                self._runtime.guarded_http,
                url,
                method="POST",
                headers=payloads.headers(secret, delivery_id, body, datetime.now(UTC)),
                body=body,
                timeout=TIMEOUT_SECONDS,
                follow_redirects=False,
            )
        except Undecryptable:
            return Attempt("Its URL is under a key that is not in SMALLHOURS_CONNECTOR_KEYS.")
        except net.FetchError as error:
            return Attempt(f"It failed: {error}.", hopeless=isinstance(error, net.AddressRefused))
        return judge(reply.status, reply.headers.get("Retry-After", ""), self._backoff)
