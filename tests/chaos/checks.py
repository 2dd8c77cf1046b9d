"""The invariants. Each takes the evidence, and yields a line for every violation."""

from collections import Counter, defaultdict
from datetime import UTC, datetime

from smallhours.runner.v1 import channels_pb2, credits_pb2
from tests.chaos import expected
from tests.chaos.workload import AGENT, micros
from tests.harness.model import COST


def _by(name, rows):
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, name)].append(row)
    return groups


def _repeats(values):
    return [value for value, count in Counter(values).items() if count > 1]


def _charges(seen):
    return [entry for entry in seen.ledger if entry.kind == credits_pb2.ENTRY_KIND_CHARGE]


def _replies(seen):
    return [message for message in seen.messages if message.author == channels_pb2.AUTHOR_AGENT]


def _expectations(seen):
    fatigued = {row.id: row.since for row in seen.schedules if row.state_reason == "FATIGUE"}
    logged = _by("schedule_id", seen.fatigue)
    for booking in seen.bookings:
        before = [row.since for row in logged[booking.id]]
        yield booking, *expected.occurrences(booking, fatigued.get(booking.id), before)


def _is_deleted(booking):
    return any(verb == "Delete" for verb, _, _ in booking.changes)


def judged(seen):
    """The occurrences that nothing but a fault of the platform could keep from being started."""
    down = expected.outages(seen.faults)
    for booking, _, _, alone in _expectations(seen):
        for due in alone:
            if expected.was_up_in_time(down, due, expected.start_by(booking, due)):
                yield booking, due


def started_once(seen):
    for prompt, due in _repeats((run.prompt, run.due) for run in seen.runs if run.started):
        yield f"{prompt}, due {due}, has two runs"
    # The model's log would show a second start that left no row.
    started = Counter(run.prompt for run in seen.runs if run.started)
    for prompt, count in Counter(line.prompt for line in seen.exchanges if line.opening).items():
        if count > started[prompt]:
            yield f"{prompt} has {started[prompt]} runs, and the model saw {count} begin"
    for number in _repeats(line.number for line in seen.exchanges if not line.opening):
        yield f"the model was given the result of tool call {number} twice"


def accounted_for(seen):
    firings, runs = _by("schedule_id", seen.firings), _by("schedule_id", seen.runs)
    for booking, must, may, _ in _expectations(seen):
        own = firings[booking.id]
        recorded = [row.due + n * booking.period for row in own for n in range(row.count)]
        if _is_deleted(booking):
            must, may = set(), may if not own else set()
        ran = {run.due for run in runs[booking.id] if run.started}
        for problem, times in {
            "has no firing": must - set(recorded),
            "has two firings": _repeats(recorded),
            "fired, and should not have": (set(recorded) | ran) - may,
        }.items():
            yield from (f"{booking.prompt}, due {due}, {problem}" for due in times)
        if not _is_deleted(booking):
            yield from _disagreements(own, runs[booking.id])
    kept = Counter(booking.prompt for booking in seen.bookings if not _is_deleted(booking))
    stored = Counter(row.prompt for row in seen.schedules)
    for prompt in (kept - stored) + (stored - kept):
        yield f"{prompt} is stored {stored[prompt]} times"
    states = {run.id: run.state for run in seen.runs}
    for prompt, run_id in seen.chats.items():
        if states.get(run_id) in (None, "QUEUED", "RUNNING"):
            yield f"{prompt} was accepted, and never ended"


def _disagreements(firings, runs):
    states = {run.id: run.state for run in runs}
    for firing in firings:
        state = states.pop(firing.id, "MISSED")
        if firing.outcome != state or state == "RUNNING":
            yield f"firing {firing.id} is {firing.outcome}, and its run is {state}"
    yield from (f"run {run_id} has no firing" for run_id in states)


def none_missed_while_up(seen):
    states = {(run.schedule_id, run.due): run.state for run in seen.runs}
    for booking, due in judged(seen):
        if states.get((booking.id, due), "MISSED") == "MISSED":
            yield f"{booking.prompt}, due {due}, was missed"


def messages_once(seen):
    replies, files = _by("run_id", _replies(seen)), {row.path for row in seen.files}
    for run in seen.runs:
        own = replies.pop(run.id, [])
        if len(own) != (run.state == "SUCCEEDED"):
            yield f"run {run.id} is {run.state}, with {len(own)} replies"
        elif own and run.agent_id == AGENT and f"note#{own[0].text[6:]}#.md" not in files:
            yield f"run {run.id} replied, and its file is not there"
    yield from (f"a reply names run {run_id}, which does not exist" for run_id in replies)
    others = [m for m in seen.messages if m.author != channels_pb2.AUTHOR_AGENT]
    for text, _, _ in _repeats((m.text, m.schedule_id, m.run_id) for m in others):
        yield f"posted twice: {text}"
    for channel, messages in _by("channel_id", seen.messages).items():
        if max(message.sequence for message in messages) != len(messages):
            yield f"the messages of {channel} have a gap"


def ledgers_equal_balances(seen):
    entries = _by("user_id", seen.ledger)
    accounts = {account.user_id: account for account in seen.accounts}
    for user, given in seen.credit.items():
        credits = [e for e in entries[user] if e.kind == credits_pb2.ENTRY_KIND_CREDIT]
        if _pools(entries[user]) != (balance := _pools([accounts[user]])):
            yield f"{user} has {balance}, and a ledger of {_pools(entries[user])}"
        if _pools(credits) != given:
            yield f"{user} was given {given}, and credited {_pools(credits)}"


def _pools(rows):
    return sum(row.subscription_micros for row in rows), sum(row.purchased_micros for row in rows)


def charged_once(seen):
    charges = _by("run_id", _charges(seen))
    calls, spent = Counter(line.prompt for line in seen.exchanges), Counter()
    budgets = {booking.prompt: booking.budget for booking in seen.bookings}
    for run in seen.runs:
        cost = -sum(_pools(charges[run.id]))
        whole = run.agent_id == AGENT and run.state == "SUCCEEDED"
        if cost != run.cost_micros or (whole and cost != 2 * COST):
            yield f"run {run.id} shows a cost of {run.cost_micros}, and was charged {cost}"
        calls[run.prompt] -= len(charges[run.id])
        if budgets.get(run.prompt):
            spent[run.prompt, datetime.fromtimestamp(run.due / 1e6, UTC).month] += cost
    yield from (f"{prompt} paid for calls the model never saw" for prompt in -calls)
    for (prompt, _), cost in spent.items():
        if cost > budgets[prompt]:
            yield f"{prompt} spent {cost} of a budget of {budgets[prompt]}"


def no_subscription_unattended(seen):
    attended = set(seen.chats.values())
    for charge in _charges(seen):
        if charge.subscription_micros and charge.run_id not in attended:
            yield f"run {charge.run_id} spent subscription credit"


def no_hold_left(seen):
    yield from (f"run {hold.run_id} still has a hold" for hold in seen.holds)
    for account in seen.accounts:
        if account.subscription_held_micros or account.purchased_held_micros:
            yield f"{account.user_id} still has credit held"


def no_needless_failure(seen):
    """An outage makes a run wait. Only the loss of its runner, or of its credit, ends it."""
    losses = expected.runner_losses(seen.faults)
    for run in seen.runs:
        if run.state == "INTERRUPTED":
            # A replica may have been about to take the run when it was hit.
            if not any(a <= run.ended and run.started <= b + micros(1) for a, b in losses):
                yield f"run {run.id} was interrupted, though no runner was lost"
        elif run.state == "FAILED":
            broke = run.schedule_id and not seen.credit[run.user_id][1]
            if not (broke and run.reason == "INSUFFICIENT_CREDIT"):
                yield f"run {run.id} failed with {run.reason}"


CHECKS = (
    started_once,
    accounted_for,
    none_missed_while_up,
    messages_once,
    ledgers_equal_balances,
    charged_once,
    no_subscription_unattended,
    no_hold_left,
    no_needless_failure,
)


def violations(seen):
    """By the name of each check that failed."""
    return {check.__name__: found for check in CHECKS if (found := list(check(seen)))}
