"""Holds: credit set aside before a call, and closed once after it.

A hold is a row, and deleting that row is what closes it, so a repeat charges nothing. If the runner
dies in between, whoever ends the run releases the hold, and the call costs the user nothing.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from smallhours.runner.v1 import credits_pb2, runs_pb2
from smallhours.service import ids, telemetry
from smallhours.service.db import Connection
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER
from smallhours_runner import journal
from smallhours_runner.credits import accounts, ledger
from smallhours_runner.credits.accounts import Account, Split, dollars
from smallhours_runner.turn import Job, Result, Stop, Turn, failure

# How long a run waits for other runs' holds to close.
WAIT_SECONDS = 60.0

SPENT = telemetry.counter(
    "smallhours_spent_micros",
    "Credit charged, in millionths of a dollar",
    "pool",
    accounts.Split._fields,
)


class Hold(NamedTuple):
    id: str
    micros: int


async def take(turn: Turn, micros: int) -> Hold:
    """Sets aside the most that a call can cost, or raises `Stop` with the reason why not."""
    _check_limits(turn, micros)
    hold, job = Hold(ids.new_id(), micros), turn.job
    deadline, wait = time.monotonic() + WAIT_SECONDS, 0.05
    while micros and (account := await turn.write(lambda conn: _open(conn, job, hold))):
        held_by_others = accounts.draw(account.balance, micros, job.purchased_credits_only)
        if not held_by_others or time.monotonic() > deadline:
            raise Stop(
                failure("INSUFFICIENT_CREDIT", _shortfall(job, account, micros), CAUSE_OWNER)
            )
        await asyncio.sleep(random.uniform(wait / 2, wait))
        wait = min(wait * 2, 2.0)
    return hold


def _check_limits(turn: Turn, micros: int) -> None:
    total, budget = turn.spent_micros + micros, turn.budget_left_micros
    if budget is not None and total > budget:
        left = dollars(max(budget - turn.spent_micros, 0))
        detail = (
            f"The next call could cost {dollars(micros)}, and the schedule's budget has {left}"
            " left. Raise the budget, or wait for its next period."
        )
        state = runs_pb2.RUN_STATE_OVER_BUDGET
        raise Stop(Result(state, reason="OVER_BUDGET", detail=detail, cause=CAUSE_OWNER))
    if total > (limit := turn.agent.limits.cost_micros):
        detail = (
            f"The next call could take this run to {dollars(total)}, past the agent's limit of"
            f" {dollars(limit)} a run. Ask for less, or have an administrator raise the limit."
        )
        raise Stop(failure("COST_LIMIT", detail, CAUSE_OWNER))


def _shortfall(job: Job, account: Account, micros: int) -> str:
    only = job.purchased_credits_only
    free = account.free.purchased if only else sum(account.free)
    held = (account.purchased_micros if only else sum(account.balance)) - free
    pools = "purchased credit" if only else "subscription and purchased credit"
    words = f"The next call could cost {dollars(micros)}, and {dollars(free)} of {pools} is free"
    words += f" (other runs hold {dollars(held)})." if held else "."
    if only:
        who = "a scheduled run" if job.unattended else "this key"
        words += f" Subscription credit does not count, because {who} spends purchased credit only."
    return f"{words} Add {'purchased ' if only else ''}credit."


async def _open(conn: Connection, job: Job, hold: Hold) -> Account | None:
    """None once the hold exists; otherwise the account that could not cover it."""
    account = await accounts.lock(conn, job.user_id)
    if not (split := accounts.draw(account.free, hold.micros, job.purchased_credits_only)):
        # An earlier attempt may have committed, with only its answer lost.
        exists = "SELECT true FROM runner.holds WHERE run_id = $1 AND id = $2"
        return None if await conn.fetchval(exists, job.id, hold.id) else account
    await conn.execute(
        """WITH opened AS (
               INSERT INTO runner.holds (run_id, id, user_id, subscription_micros, purchased_micros)
               VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING true)
           UPDATE runner.accounts SET subscription_held_micros = subscription_held_micros + $4,
               purchased_held_micros = purchased_held_micros + $5
           WHERE user_id = $3 AND EXISTS (SELECT FROM opened)""",
        job.id,
        hold.id,
        job.user_id,
        *split,
    )
    return None


async def settle(
    turn: Turn,
    hold: Hold,
    micros: int,
    price: credits_pb2.Price | None = None,
    usage: credits_pb2.Usage | None = None,
) -> None:
    """Closes the hold and charges `micros`, or the hold if that is less. 0 only releases it.

    Cancelling the run does not stop it: the provider has been paid either way. But a call that
    the runner's shutdown cut off is free, as it would be had the runner died.
    """
    if not hold.micros:
        return
    micros = 0 if turn.is_interrupted() else max(0, min(micros, hold.micros))
    task = asyncio.create_task(_settle(turn, hold, micros, price, usage))
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def _settle(
    turn: Turn,
    hold: Hold,
    micros: int,
    price: credits_pb2.Price | None,
    usage: credits_pb2.Usage | None,
) -> None:
    job = turn.job
    # Outlives an attempt, whose commit may have gone through with only its answer lost.
    charged = Split()

    async def close(conn: Connection) -> None:
        nonlocal charged
        account = await _release(conn, job.id, hold.id)
        if not (account and micros):
            return
        split = accounts.draw(account.free, micros, job.purchased_credits_only)
        assert split, "the hold just released covers it"
        entry = credits_pb2.LedgerEntry(
            user_id=job.user_id,
            kind=credits_pb2.ENTRY_KIND_CHARGE,
            subscription_micros=-split.subscription,
            purchased_micros=-split.purchased,
            run_id=job.id,
            schedule_id=job.schedule_id,
            agent_id=job.agent_id,
            price=price,
            usage=usage,
        )
        booked = await ledger.book(conn, entry, labels_json=job.labels_json)
        await turn.add_cost(conn, micros)
        await journal.append(turn.runtime.db, conn, charge_ids=[booked["id"]])
        charged = split

    await turn.write(close)
    for pool, amount in charged._asdict().items():
        SPENT.labels(pool).inc(amount)


async def _release(conn: Connection, run_id: str, hold_id: str) -> Account | None:
    """The account, now locked and without the hold. None if the hold was closed already."""
    row = await conn.fetchrow(
        f"""WITH closed (owner, subscription, purchased) AS (
                DELETE FROM runner.holds WHERE run_id = $1 AND id = $2
                RETURNING user_id, subscription_micros, purchased_micros)
            UPDATE runner.accounts
            SET subscription_held_micros = subscription_held_micros - subscription,
                purchased_held_micros = purchased_held_micros - purchased
            FROM closed WHERE user_id = (SELECT owner FROM closed) RETURNING {accounts.COLUMNS}""",
        run_id,
        hold_id,
    )
    return Account(*row) if row else None


async def release_runs(conn: Connection, run_ids: Sequence[str]) -> None:
    """Frees what these runs still hold, in the transaction that ends them."""
    # By user, so that two batches lock accounts in the same order.
    rows = await conn.fetch(
        "SELECT run_id, id FROM runner.holds WHERE run_id = ANY ($1) ORDER BY user_id", run_ids
    )
    for run_id, hold_id in rows:
        await _release(conn, run_id, hold_id)


async def release_user(conn: Connection, user_id: str) -> None:
    rows = await conn.fetch("SELECT run_id FROM runner.holds WHERE user_id = $1", user_id)
    await release_runs(conn, [row["run_id"] for row in rows])
