"""What users do during a round, all of it through the API, and their own record of it."""

import asyncio
import collections
import itertools
import math
import random
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from smallhours import errors
from smallhours.service.db import pause
from tests.harness.model import COST, call, say

AGENT = "helper"
CREDIT = 50_000_000
# A hold is about 3,500 and a run costs twice COST, so this runs out after a few runs.
BUDGET = 3_500 + 6 * COST
_PERIODS = (2, 5, 5, 10, 10, 15, 15, 20, 20, 30)


@dataclass
class Booking:
    """Times are Unix microseconds."""

    user: str
    prompt: str  # Unique, and one word.
    agent: str
    period: int = 0
    grace: int = 0
    budget: int = 0
    end: int = 0
    first: int = 0
    id: str = ""
    # Each pause, resume or delete: its name, when it was first sent and when it was acknowledged.
    changes: list = field(default_factory=list)

    def occurrences(self):
        return range(self.first, self.end + 1, self.period) if self.period else [self.first]


@dataclass
class Exchange:
    """A line of the model server's log. The number is issued when a run first calls it."""

    prompt: str
    number: int
    opening: bool


def micros(seconds):
    return round(seconds * 1e6)


def _moment(micros):
    return datetime.fromtimestamp(micros / 1e6, UTC)


async def persistently(rpc, **fields):
    """As a careful client does. Calls that create something carry a request id."""
    while True:
        try:
            async with asyncio.timeout(15):
                return await rpc(**fields)
        except (errors.Unavailable, errors.DeadlineExceeded, TimeoutError):
            await asyncio.sleep(0.3)


class Workload:
    def __init__(self, seed, users, seconds):
        self.bookings, self.chats, self.exchanges = [], {}, []
        # By user: subscription and purchased. Every tenth has no credit that a schedule may spend.
        self.credit = {f"user-{n}": (CREDIT, CREDIT if n % 10 else 0) for n in range(users)}
        self._seed, self._seconds = seed, seconds
        self._numbers = itertools.count(1)
        self._called = collections.defaultdict(asyncio.Event)

    async def next_call_from(self, runner):
        """Returns as a scheduled run on that runner calls the model, or after 10 seconds."""
        self._called[runner].clear()
        await pause(self._called[runner], 10)

    async def respond(self, request):
        """The model: it has one file written, and then reports. Each answer takes a while."""
        messages = request.body["messages"]
        prompt = [m for m in messages if m["role"] == "user"][-1]["content"].split()[-1]
        opening = not request.results
        number = next(self._numbers) if opening else int(request.results[0].split("#")[1])
        self.exchanges.append(Exchange(prompt, number, opening))
        if not prompt.endswith("chat"):
            self._called[request.headers["authorization"].split()[-1]].set()
        await asyncio.sleep(random.Random(f"{self._seed} {number}").uniform(0.05, 1.2))
        if opening:
            return call("write_file", path=f"note#{number}#.md", content=prompt)
        return say(f"Done #{number}")

    async def prepare(self, cluster):
        self._cluster = cluster
        agent = {"id": AGENT, "tools": ["write_file"], "limits": {"output_tokens": 50}}
        await cluster.api().PutAgent(agent=agent | {"instructions": "Be brief."})
        for user, amounts in self.credit.items():
            for pool, amount in zip(("POOL_SUBSCRIPTION", "POOL_PURCHASED"), amounts, strict=True):
                if amount:
                    await cluster.api(user).AddCredit(pool=pool, amount_micros=amount)

    async def run(self, start):
        async with asyncio.TaskGroup() as group:
            for user in self.credit:
                group.create_task(self._live(user, start, group))

    async def _live(self, user, start, group):
        draw, api = random.Random(f"{self._seed} {user}"), self._cluster.api(user)
        # Users book at different moments, so that their clocks do not tick together.
        await asyncio.sleep(draw.uniform(0, 2))
        mine = self._draft(user, draw, start)
        reply = await persistently(
            api.ApplySchedules, set_name="all", schedules=list(map(_schedule, mine)), request_id="1"
        )
        booked = {change.schedule.prompt: change.schedule for change in reply.changes}
        for booking in mine:
            self._note(booking, booked[booking.prompt])

        def sometime(deed, *args):
            async def later(at):
                await asyncio.sleep(at - time.time())
                await deed(api, *args)

            group.create_task(later(start + draw.uniform(2, self._seconds - 4)))

        paused, deleted = draw.sample([b for b in mine if b.period], 2)
        sometime(self._pause_and_resume, paused, draw.uniform(1, 10))
        sometime(self._change, deleted, "Delete")
        sometime(self._chat, f"{user}/chat")
        sometime(self._top_up, user)
        sometime(self._book_late, Booking(user, f"{user}/late", "reminder"))

    def _draft(self, user, draw, start):
        end = micros(math.ceil(start + self._seconds))
        mine = []

        def add(agent, **fields):
            mine.append(Booking(user, f"{user}/{len(mine)}", agent, **fields))

        for period in _PERIODS * 2:
            if period < self._seconds / 2:
                add("reminder", period=micros(period), end=end)
        add(AGENT, period=micros(draw.choice((4, 6, 8))), end=end, budget=draw.choice((0, BUDGET)))
        for number in range(self._seconds // 3):
            # On whole seconds, so that many users' fall together.
            first = micros(math.ceil(start) + draw.randint(6, self._seconds))
            grace = micros(draw.choice((0, 0, 2, 20)))
            add("reminder" if number % 6 else AGENT, first=first, grace=grace)
        return mine

    def _note(self, booking, schedule):
        """Of the reply it takes only the id and the time of booking."""
        booking.id = schedule.id
        booking.first = booking.first or schedule.create_time.ToMicroseconds() + (
            booking.period or micros(3)
        )
        self.bookings.append(booking)

    async def _book_late(self, api, booking):
        schedule = _schedule(booking) | {"when": "in:3s"}
        reply = await persistently(api.CreateSchedule, schedule=schedule, request_id="late")
        self._note(booking, reply.schedule)

    async def _change(self, api, booking, verb):
        sent = micros(time.time())
        fields = {"request_id": "delete"} if verb == "Delete" else {}
        try:
            await persistently(getattr(api, f"{verb}Schedule"), id=booking.id, **fields)
        except errors.FailedPrecondition as error:
            if error.reason != "END_TIME":
                raise
            return  # It is too late to resume it.
        booking.changes.append((verb, sent, micros(time.time())))

    async def _pause_and_resume(self, api, booking, seconds):
        await self._change(api, booking, "Pause")
        await asyncio.sleep(seconds)
        await self._change(api, booking, "Resume")

    async def _chat(self, api, prompt):
        fields = {"agent_id": AGENT, "approval_mode": "APPROVAL_MODE_AUTO", "request_id": "chat"}
        self.chats[prompt] = (await persistently(api.StartRun, prompt=prompt, **fields)).run.id

    async def _top_up(self, api, user):
        await persistently(api.AddCredit, pool="POOL_SUBSCRIPTION", amount_micros=7, request_id="7")
        subscription, purchased = self.credit[user]
        self.credit[user] = subscription + 7, purchased


def _schedule(booking):
    fields = {"name": booking.prompt, "prompt": booking.prompt, "agent_id": booking.agent}
    if booking.period:
        fields |= {"when": f"every:{booking.period // 10**6}s", "end_time": _moment(booking.end)}
    else:
        fields["when"] = f"at:{_moment(booking.first):%FT%TZ}"
    if booking.grace:
        fields["grace"] = {"seconds": booking.grace // 10**6}
    if booking.budget:
        fields["budget"] = {"amount_micros": booking.budget, "period": "BUDGET_PERIOD_MONTH"}
    return fields | {"omit_history": True}
