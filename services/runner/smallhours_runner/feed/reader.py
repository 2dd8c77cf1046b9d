"""Turns the journal's references into feed entries. What has been deleted since is left out."""

from collections.abc import AsyncIterator, Sequence

from smallhours.runner.v1.feed_pb2 import FeedEntry
from smallhours.service.db import Database, Executor
from smallhours.service.paging import MAX_BYTES
from smallhours_runner import journal
from smallhours_runner.channels import messages
from smallhours_runner.credits import ledger
from smallhours_runner.journal import Reference
from smallhours_runner.runs import records

# Entries can be large, so only this many are in memory beyond what a page holds.
_CHUNK = 100


async def load(
    conn: Executor, references: Sequence[Reference]
) -> AsyncIterator[tuple[Reference, FeedEntry | None]]:
    for start in range(0, len(references), _CHUNK):
        chunk = references[start : start + _CHUNK]
        posted = await messages.at(conn, [(r.channel_id, r.sequence) for r in chunk if r.sequence])
        charges = await ledger.by_ids(conn, [r.charge_id for r in chunk if r.charge_id])
        run_ids = [r.run_id for r in chunk if r.run_id]
        runs = await records.by_ids(conn, run_ids) if run_ids else {}
        for reference in chunk:
            entry = FeedEntry(
                cursor=reference.cursor,
                message=posted.get((reference.channel_id, reference.sequence)),
                charge=charges.get(reference.charge_id),
                run=runs.get(reference.run_id),
            )
            yield reference, entry if entry.WhichOneof("kind") else None


async def page(db: Database, after: int, limit: int) -> tuple[list[FeedEntry], int]:
    """The next entries, none only when the reader has caught up, and the cursor to go on from."""
    entries: list[FeedEntry] = []
    size = 0
    while not entries:
        unplaced = await journal.place(db)
        references = await journal.read(db.pool, after, limit)
        if not (references or unplaced):
            break
        async for reference, entry in load(db.pool, references):
            if entry:
                if (size := size + entry.ByteSize()) > MAX_BYTES and entries:
                    break
                entries.append(entry)
            after = reference.cursor
    return entries, after
