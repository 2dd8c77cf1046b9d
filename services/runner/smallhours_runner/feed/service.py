"""FeedService and WebhookService."""

import functools
from collections.abc import AsyncGenerator
from uuid import UUID

from smallhours import errors
from smallhours.runner.v1 import feed_pb2 as pb
from smallhours.service import audit, callers, checks, paging, requests
from smallhours.service.db import Connection, Row, pause
from smallhours.service.lifecycle import Service
from smallhours.type.v1.access_pb2 import ROLE_USER, Principal
from smallhours_runner import journal, settings
from smallhours_runner.channels import directory, members
from smallhours_runner.feed import deliveries, reader, retention, webhooks
from smallhours_runner.feed.sender import Sender
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import net

# Writers notify of messages only, since a NOTIFY for each charge would put their commits in line.
_POLL_SECONDS = 0.5
_LAST_CURSOR = 2**62


def start_feed(service: Service, runtime: Runtime) -> None:
    db, sender = runtime.db, Sender(runtime)
    sender.wake = service.repeat("webhooks", sender.step, 10, topic=webhooks.TOPIC).wake
    service.on_drain(sender.drain)
    age = settings.FEED_RETENTION(runtime.env)
    service.repeat("feed retention", functools.partial(retention.step, db, age), 60)


class FeedHandlers:
    def __init__(self, runtime: Runtime) -> None:
        self._db = runtime.db
        self._cipher = runtime.cipher
        self._allowed = net.parse_allow(settings.FETCH_ALLOW(runtime.env))

    async def ListFeed(self, request: pb.ListFeedRequest, caller: Principal) -> pb.ListFeedResponse:
        after = checks.number("after_cursor", request.after_cursor, 0, _LAST_CURSOR)
        entries, after = await reader.page(self._db, after, paging.page_size(request.page_size))
        return pb.ListFeedResponse(entries=entries, next_cursor=after)

    async def WatchFeed(
        self, request: pb.WatchFeedRequest, caller: Principal
    ) -> AsyncGenerator[pb.WatchFeedResponse, None]:
        after = checks.number("after_cursor", request.after_cursor, 0, _LAST_CURSOR)
        with self._db.subscribe(directory.TOPIC) as posted:
            while True:
                entries, after = await reader.page(self._db, after, paging.MAX_SIZE)
                if entries:
                    yield pb.WatchFeedResponse(entries=entries)
                else:
                    await pause(posted, _POLL_SECONDS)

    async def CreateWebhook(
        self, request: pb.CreateWebhookRequest, caller: Principal
    ) -> pb.CreateWebhookResponse:
        callers.require_enabled(caller)
        asked = request.webhook
        _check_source(asked, caller)
        wanted = pb.Webhook(url=asked.url.strip(), format=asked.format)
        origin = webhooks.checked_origin(wanted.url, self._allowed)
        after_cursor = await journal.latest(self._db)

        async def create(conn: Connection) -> pb.CreateWebhookResponse:
            if not asked.whole_feed:
                wanted.user_id = caller.user_id
                wanted.channel_id = await members.require(conn, caller, asked.channel_id)
            made = await webhooks.create(conn, self._cipher, wanted, origin, after_cursor)
            await self._audit(conn, caller, "webhook.create", made.webhook)
            await self._db.notify(conn, webhooks.TOPIC)
            return made

        return await requests.once(
            self._db, caller, request, pb.CreateWebhookResponse, create, cipher=self._cipher
        )

    async def ListWebhooks(
        self, request: pb.ListWebhooksRequest, caller: Principal
    ) -> pb.ListWebhooksResponse:
        page = paging.Page(request, UUID)
        rows, token = page.cut(await webhooks.listed(self._db.pool, caller, page), _by_id)
        shown = map(webhooks.as_webhook, rows)
        return pb.ListWebhooksResponse(webhooks=shown, next_page_token=token)

    async def DeleteWebhook(
        self, request: pb.DeleteWebhookRequest, caller: Principal
    ) -> pb.DeleteWebhookResponse:
        async with self._db.transaction() as conn:
            row = await webhooks.visible(conn, caller, request.id)
            await webhooks.delete(conn, row["id"])
            await self._audit(conn, caller, "webhook.delete", webhooks.as_webhook(row))
        return pb.DeleteWebhookResponse()

    async def ListDeliveries(
        self, request: pb.ListDeliveriesRequest, caller: Principal
    ) -> pb.ListDeliveriesResponse:
        page, pool = paging.Page(request, UUID), self._db.pool
        webhook_ids = (
            [(await webhooks.visible(pool, caller, request.webhook_id))["id"]]
            if request.webhook_id
            else await webhooks.listed_ids(pool, caller)
        )
        rows, token = page.cut(await deliveries.listed(pool, webhook_ids, request, page), _by_id)
        shown = map(deliveries.as_delivery, rows)
        return pb.ListDeliveriesResponse(deliveries=shown, next_page_token=token)

    async def _audit(
        self, conn: Connection, caller: Principal, action: str, webhook: pb.Webhook
    ) -> None:
        details = {"url": webhook.url, "channel_id": webhook.channel_id}
        entry = audit.Entry(caller, action, webhook.id, webhook.user_id, details=details)
        await audit.record(self._db, conn, entry)


def _check_source(asked: pb.Webhook, caller: Principal) -> None:
    if asked.whole_feed and caller.role == ROLE_USER:
        raise errors.PermissionDenied(
            "ROLE_NOT_ALLOWED", "Only an admin or service key can have the whole feed sent."
        )
    if asked.whole_feed and asked.channel_id:
        raise checks.invalid("webhook.channel_id", "must be empty with whole_feed")
    if not (asked.whole_feed or caller.user_id):
        raise errors.InvalidArgument(
            "USER_REQUIRED",
            "A channel's webhook needs a member: add `x-smallhours-user: ID`, or set whole_feed.",
        )


def _by_id(row: Row) -> list[UUID]:
    return [row["id"]]
