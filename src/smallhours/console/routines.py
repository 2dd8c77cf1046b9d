"""The lists of schedules, one schedule's page, and what a person can do to one."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import web

from smallhours import errors
from smallhours.client import Client
from smallhours.console import words
from smallhours.console.sessions import Notice
from smallhours.console.visit import Visit, redirect
from smallhours.runner.v1 import credits_pb2, feed_pb2, runs_pb2
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.scheduler.v1.schedule_pb2 import Firing, Schedule

SCHEDULES_A_PAGE = 20
FIRINGS_A_PAGE = 20
STRIP = 14
# Reports are looked for among this many of the latest runs that succeeded.
RUNS_SEARCHED = 50
STATES = {
    "active": schedule_pb2.SCHEDULE_STATE_ACTIVE,
    "paused": schedule_pb2.SCHEDULE_STATE_PAUSED,
    "off": schedule_pb2.SCHEDULE_STATE_DISABLED,
    "finished": schedule_pb2.SCHEDULE_STATE_FINISHED,
}


@dataclass(frozen=True)
class Summary:
    schedule: Schedule
    recent: Sequence[Firing]  # newest first
    spent_micros: int | None  # None while the runner is down
    slots = STRIP

    @property
    def daily(self) -> bool:
        return _is_daily(self.schedule)

    @property
    def live(self) -> bool:
        return any(words.status(firing).tone == "live" for firing in self.recent)


async def own(visit: Visit) -> web.Response:
    if not visit.session.user_id:
        return redirect("/everyone")
    client = visit.session.client
    (summaries, more), balance = await asyncio.gather(
        _list(visit, client), visit.call_if_up(client.get_balance)
    )
    return await visit.page(
        "routines.html", everyone=False, summaries=summaries, more=more, balance=balance
    )


async def everyone(visit: Visit) -> web.Response:
    if not visit.session.admin:
        return redirect("/")
    summaries, more = await _list(visit, visit.client)
    return await visit.page(
        "routines.html", everyone=True, summaries=summaries, more=more, balance=None
    )


async def one(visit: Visit) -> web.Response:
    schedule, client = await _named(visit), visit.client
    summary, firings, runs, deliveries, channel = await asyncio.gather(
        _summary(visit, schedule),
        visit.call(
            client.list_firings,
            schedule_id=schedule.id,
            page_size=FIRINGS_A_PAGE,
            page_token=visit.query("page"),
        ),
        visit.call_if_up(
            client.list_runs,
            schedule_id=schedule.id,
            state=runs_pb2.RUN_STATE_SUCCEEDED,
            page_size=RUNS_SEARCHED,
        ),
        visit.call_if_up(
            client.list_deliveries,
            schedule_id=schedule.id,
            state=feed_pb2.DELIVERY_STATE_FAILED,
            page_size=10,
            page_token=visit.query("deliveries"),
        ),
        visit.call_if_up(_channel_name, client, schedule.channel_id),
    )
    return await visit.page(
        "routine.html",
        summary=summary,
        firings=firings.first,
        reports=[run for run in runs.first.runs if not run.quiet] if runs else [],
        deliveries=deliveries.first if deliveries else None,
        channel=channel or schedule.channel_id,
    )


async def confirm_delete(visit: Visit) -> web.Response:
    return await visit.page("delete.html", schedule=await _named(visit))


async def act(visit: Visit) -> web.Response:
    schedule, action = await _named(visit), visit.request.match_info["action"]
    back = visit.field("back") or f"/routines/{schedule.id}"
    try:
        said = await visit.call(_do, visit, action, schedule)
    except (
        errors.FailedPrecondition,
        errors.InvalidArgument,
        errors.ResourceExhausted,
        errors.PermissionDenied,
        errors.NotFound,
        errors.Aborted,
    ) as error:
        visit.session.notice = Notice(error.message, failed=True)
        return redirect(f"/routines/{schedule.id}" if action == "delete" else back)
    visit.session.notice = Notice(said)
    # The fragment puts the keyboard back where it was.
    return redirect(back if action == "delete" else f"{back}#routine-{schedule.id}")


def _do(visit: Visit, action: str, schedule: Schedule) -> str:
    owner, name = visit.client_for(schedule.user_id), schedule.name
    # A form sent twice is one request.
    request_id = visit.field("form_id") and f"{visit.field('form_id')}:{schedule.id}"
    match action:
        case "pause":
            owner.pause_schedule(id=schedule.id)
            return f"Paused “{name}”."
        case "resume":
            owner.resume_schedule(id=schedule.id)
            return f"Resumed “{name}”."
        case "run":
            owner.trigger_schedule(id=schedule.id, request_id=request_id)
            return f"Started “{name}”."
        case _:
            owner.delete_schedule(id=schedule.id, etag=visit.field("etag"), request_id=request_id)
            return f"Deleted “{name}”."


async def _named(visit: Visit) -> Schedule:
    return (await visit.call(visit.client.get_schedule, id=visit.request.match_info["id"])).schedule


async def _list(visit: Visit, client: Client) -> tuple[list[Summary], str]:
    pages = await visit.call(
        client.list_schedules,
        page_size=SCHEDULES_A_PAGE,
        page_token=visit.query("page"),
        state=STATES.get(visit.query("state"), schedule_pb2.SCHEDULE_STATE_UNSPECIFIED),
        user_id=visit.query("user").strip(),
        agent_id=visit.query("agent").strip(),
    )
    summaries = await asyncio.gather(*(_summary(visit, each) for each in pages.first.schedules))
    return summaries, pages.first.next_page_token


async def _summary(visit: Visit, schedule: Schedule) -> Summary:
    recent, spent = await asyncio.gather(
        visit.call(_recent, visit.client, schedule),
        visit.call_if_up(_spent, visit.client_for(schedule.user_id), schedule),
    )
    return Summary(schedule, recent, spent)


def _recent(client: Client, schedule: Schedule) -> Sequence[Firing]:
    try:
        return list(client.list_firings(schedule_id=schedule.id, page_size=STRIP).first.firings)
    except errors.NotFound:  # deleted since it was listed
        return []


def _spent(client: Client, schedule: Schedule) -> int:
    """In the budget's period, or with no budget, this month."""
    since = period_start(schedule, datetime.now(UTC))
    narrowed = credits_pb2.LedgerFilter(schedule_id=schedule.id)
    narrowed.start_time.FromDatetime(since)
    sums = client.sum_ledger(filter=narrowed).first.sums
    return sum(each.purchased_micros + each.subscription_micros for each in sums)


def period_start(schedule: Schedule, now: datetime) -> datetime:
    local = now.astimezone(words.zone(schedule.time_zone))
    day = local.day if _is_daily(schedule) else 1
    return datetime(local.year, local.month, day, tzinfo=local.tzinfo)


def _is_daily(schedule: Schedule) -> bool:
    return schedule.budget.period == schedule_pb2.BUDGET_PERIOD_DAY


def _channel_name(client: Client, channel_id: str) -> str:
    try:
        channel = client.get_channel(id=channel_id).channel
    except errors.NotFound:  # deleted, or the owner has left it
        return ""
    return "Private channel" if channel.private else channel.name
