"""Turns new feed entries into deliveries.

The deliveries and the head's move commit together, and the head moves only from where it was read.
A replica that dies or loses the race has changed nothing, so each entry is queued once.
"""

from collections import defaultdict

from smallhours.runner.v1.feed_pb2 import WEBHOOK_FORMAT_TEXT
from smallhours.service import ids
from smallhours.service.db import Database, Row
from smallhours_runner import journal
from smallhours_runner.feed import deliveries, reader, webhooks

_ENTRIES = 1000
_DELIVERIES = 5000


async def queue_deliveries(db: Database, stored_head: int, after: int) -> bool:
    """Takes one batch. True when more may be waiting."""
    unplaced = await journal.place(db)
    if not (references := await journal.read(db.pool, after, _ENTRIES)):
        return unplaced
    # Read after the entries, so a webhook that existed when one was posted is among these.
    by_channel: dict[str | None, list[Row]] = defaultdict(list)
    for webhook in await webhooks.listening(db.pool, {each.channel_id for each in references}):
        by_channel[webhook["channel_id"]].append(webhook)

    def takers(reference: journal.Reference) -> list[Row]:
        return [
            webhook
            for webhook in (*by_channel[None], *by_channel[reference.channel_id])
            if reference.cursor > webhook["after_cursor"]
            and (reference.sequence or webhook["format"] != WEBHOOK_FORMAT_TEXT)
        ]

    owed: list[deliveries.NewDelivery] = []
    reached = references[-1].cursor
    async for reference, entry in reader.load(db.pool, list(filter(takers, references))):
        if not entry:
            continue
        about = getattr(entry, str(entry.WhichOneof("kind")))
        cursor, channel_id, sequence, charge_id, run_id = reference
        place = cursor, channel_id, sequence, charge_id, run_id or about.run_id, about.schedule_id
        owed += [deliveries.NewDelivery(ids.new_id(), w["id"], *place) for w in takers(reference)]
        if len(owed) >= _DELIVERIES:
            reached = cursor
            break
    async with db.transaction() as conn:
        if await webhooks.move_head(conn, stored_head, reached) and owed:
            await deliveries.add(conn, owed)
            await webhooks.mark_due(conn, {delivery.webhook_id for delivery in owed})
    return unplaced or len(references) == _ENTRIES or reached < references[-1].cursor
