"""One run's transcript, and the files that it wrote."""

import asyncio
import re
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import quote

from aiohttp import web

from smallhours import errors
from smallhours.client import Client
from smallhours.console import transcript
from smallhours.console.visit import Visit
from smallhours.runner.v1.runs_pb2 import Run, RunEvent

Rest = Literal["none", "stored", "expired"]

EVENTS_A_PAGE = 2000
BYTES_A_PAGE = 500_000
# The stream of a run that has not ended stays open, so a page shows what came in this time.
LIVE_SECONDS = 0.3
ENDED_SECONDS = 10


async def one(visit: Visit) -> web.Response:
    after = int(visit.query("after")) if re.fullmatch("[0-9]{1,15}", visit.query("after")) else 0
    # Closing a connection is what ends a stream from another thread, so this page has its own.
    with visit.console.connect() as connection:
        client = connection.with_key(visit.session.key, visit.client.user)
        run = (await visit.call(client.get_run, id=visit.request.match_info["id"])).run
        (events, rest), routine = await asyncio.gather(
            _events(visit, client, run, after), visit.call_if_up(_schedule_name, visit.client, run)
        )
    steps = transcript.fold(events)
    # The reply has a place of its own on the page.
    if steps and steps[-1].kind == "text" and steps[-1].text.strip() == run.reply.strip():
        steps.pop()
    return await visit.page(
        "run.html",
        run=run,
        routine=routine,
        steps=steps,
        more=events[-1].sequence if rest == "stored" else 0,
        expired=rest == "expired",
    )


async def file(visit: Visit) -> web.Response:
    run = (await visit.call(visit.client.get_run, id=visit.request.match_info["id"])).run
    owner, path = visit.client_for(run.user_id), visit.query("path")
    reply, routine = await asyncio.gather(
        visit.call(owner.get_file, channel_id=run.channel_id, path=path),
        visit.call_if_up(_schedule_name, visit.client, run),
    )
    name = PurePosixPath(path)
    if visit.query("download"):
        return web.Response(
            body=reply.content,
            content_type="application/octet-stream",
            headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.name)}"},
        )
    return await visit.page(
        "file.html",
        run=run,
        routine=routine,
        file=reply.file,
        text=None if b"\0" in reply.content else reply.content.decode("utf-8-sig", "replace"),
        is_markdown=name.suffix.lower() in (".md", ".markdown"),
        rewritten=run.HasField("end_time")
        and reply.file.update_time.ToMicroseconds() > run.end_time.ToMicroseconds(),
    )


def _schedule_name(client: Client, run: Run) -> str:
    try:
        return client.get_schedule(id=run.schedule_id).schedule.name if run.schedule_id else ""
    except errors.NotFound:  # a run outlives its schedule
        return ""


async def _events(
    visit: Visit, client: Client, run: Run, after: int
) -> tuple[list[RunEvent], Rest]:
    """One page of events, and what became of the rest."""
    events: list[RunEvent] = []

    def read() -> Rest:
        size = 0
        for event in client.watch_run(id=run.id, after_sequence=after):
            if len(events) >= EVENTS_A_PAGE or size >= BYTES_A_PAGE:
                return "none" if event.HasField("ended") else "stored"
            events.append(event)
            size += event.ByteSize()
        return "none"

    ended = run.HasField("end_time")
    try:
        rest = await asyncio.wait_for(visit.call(read), ENDED_SECONDS if ended else LIVE_SECONDS)
    except TimeoutError:
        if ended:
            raise errors.DeadlineExceeded("NO_EVENTS", "No transcript.", service="runner") from None
        rest = "none"
    except errors.OutOfRange:
        rest = "expired"
    return list(events), rest
