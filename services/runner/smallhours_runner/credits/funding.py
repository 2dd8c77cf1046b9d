"""Credit that a host moves: top-ups, adjustments and subscription periods. Each is booked once."""

from collections.abc import Callable
from typing import NamedTuple

from smallhours import errors
from smallhours.runner.v1 import credits_pb2 as pb
from smallhours.service import audit, checks
from smallhours.service.db import Database
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner.credits import accounts, ledger
from smallhours_runner.credits.accounts import dollars

MAX_AMOUNT = 10**15
MAX_BALANCE = 10**18
_POOLS = {pb.POOL_SUBSCRIPTION: "subscription", pb.POOL_PURCHASED: "purchased"}


class Movement(NamedTuple):
    action: str
    kind: pb.EntryKind.ValueType
    pool: pb.Pool.ValueType
    amount: int
    reference: str
    reason: str
    # From the pool's balance and the free part of it, to the change that is booked.
    change: Callable[[int, int], int]


def top_up(request: pb.AddCreditRequest) -> Movement:
    amount = checks.number("amount_micros", request.amount_micros, 1, MAX_AMOUNT)
    return Movement(
        "credit.add",
        pb.ENTRY_KIND_CREDIT,
        request.pool,
        amount,
        checks.text("request_id", request.request_id, 128),
        checks.text("reason", request.reason, 500),
        lambda _balance, _free: amount,
    )


def adjustment(request: pb.AdjustCreditRequest) -> Movement:
    amount = checks.number("amount_micros", request.amount_micros, -MAX_AMOUNT, MAX_AMOUNT)
    if not amount:
        raise checks.invalid("amount_micros", "must not be 0")

    def change(balance: int, free: int) -> int:
        if -amount > free and not request.allow_partial:
            raise errors.FailedPrecondition(
                "INSUFFICIENT_CREDIT",
                f"Cannot take {dollars(-amount)}: the pool has {dollars(free)} free, and running"
                f" calls hold {dollars(balance - free)}. Set allow_partial to take what is free.",
                free_micros=str(free),
            )
        return max(amount, -free)

    return Movement(
        "credit.adjust",
        pb.ENTRY_KIND_ADJUSTMENT,
        request.pool,
        amount,
        checks.text("reference", request.reference, 128, required=True),
        checks.text("reason", request.reason, 500, required=True),
        change,
    )


def subscription(request: pb.SetSubscriptionRequest) -> Movement:
    amount = checks.number("amount_micros", request.amount_micros, 0, MAX_AMOUNT)
    return Movement(
        "subscription.set",
        pb.ENTRY_KIND_SUBSCRIPTION,
        pb.POOL_SUBSCRIPTION,
        amount,
        checks.text("period", request.period, 128, required=True),
        "",
        lambda balance, free: max(amount - balance, -free),
    )


async def book(db: Database, caller: Principal, movement: Movement) -> pb.LedgerEntry:
    """A reference that is already booked gets its first entry."""
    if not (pool := _POOLS.get(movement.pool)):
        raise checks.invalid("pool", "must be POOL_SUBSCRIPTION or POOL_PURCHASED")
    user_id, asked = caller.user_id, f"{movement.amount} for the {pool} pool"
    async with db.transaction() as conn:
        account = await accounts.open_and_lock(conn, user_id)
        if first := await ledger.by_reference(conn, user_id, movement.kind, movement.reference):
            if first["asked"] != asked:
                raise errors.AlreadyExists(
                    "REFERENCE_REUSED",
                    f"{movement.reference!r} was already used, with the amount {first['asked']}.",
                )
            return ledger.as_entry(first)
        balance = getattr(account.balance, pool)
        change = movement.change(balance, getattr(account.free, pool))
        if balance + change > MAX_BALANCE:
            raise errors.FailedPrecondition(
                "BALANCE_TOO_LARGE", f"A pool holds at most {dollars(MAX_BALANCE)}."
            )
        entry = pb.LedgerEntry(
            user_id=user_id,
            kind=movement.kind,
            reason=movement.reason,
            reference=movement.reference,
        )
        setattr(entry, f"{pool}_micros", change)
        booked = await ledger.book(conn, entry, asked=asked)
        details = {"pool": pool, "change_micros": str(change)}
        await audit.record(
            db, conn, audit.Entry(caller, movement.action, str(booked["id"]), details=details)
        )
    return ledger.as_entry(booked)
