"""`smallhours credits`. Amounts are typed and shown in dollars."""

from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from smallhours.cli import lookup, output, session, values
from smallhours.cli.output import dollars
from smallhours.cli.session import LIST, PLAIN, WIDE_LIST, ListOptions, Options, WideListOptions
from smallhours.client import Client
from smallhours.runner.v1.credits_pb2 import (
    ENTRY_KIND_CREDIT,
    GroupBy,
    LedgerEntry,
    LedgerFilter,
    Pool,
    Price,
)

credits = App(name="credits", help="Balances, the ledger and prices. Amounts are in dollars.")

PoolName = Annotated[
    Literal["purchased", "subscription"],
    Parameter(help="Default: purchased, the only kind that schedules spend."),
]
Since = Annotated[str, Parameter(help="Only from this time on, such as 2027-07-01.")]
OfSchedule = Annotated[str, Parameter(help="Only this schedule's.")]


@credits.command
def balance(*, options: Options = PLAIN) -> None:
    """Show the two pools."""
    with options.connect() as client:
        reply = client.get_balance()
    if options.json:
        return output.dump(reply)

    def pool(micros: int, held: int) -> str:
        return dollars(micros) + f", of which running calls hold {dollars(held)}" * bool(held)

    return output.details(
        {
            "Purchased": pool(reply.purchased_micros, reply.purchased_held_micros),
            "Subscription": pool(reply.subscription_micros, reply.subscription_held_micros),
        }
    )


@credits.command
def add(
    amount: str,
    /,
    *,
    pool: PoolName = "purchased",
    reason: str = "",
    request_id: str = "",
    options: Options = PLAIN,
) -> None:
    """Add credit. It needs an admin or service key.

    Parameters
    ----------
    amount
        Dollars, such as 5 or 0.25.
    reason
        For the ledger.
    request_id
        A repeat with the same id adds nothing.
    """
    micros = values.amount("AMOUNT", amount)
    with options.connect() as client:
        entry = client.add_credit(
            pool=values.member(Pool, pool),
            amount_micros=micros,
            reason=reason,
            request_id=request_id,
        ).entry
    _announce(entry, pool, options)


@credits.command
def adjust(
    amount: str,
    /,
    *,
    reason: str,
    reference: str,
    pool: PoolName = "purchased",
    options: Options = PLAIN,
) -> None:
    """Book a refund or a chargeback. It needs an admin or service key.

    Parameters
    ----------
    amount
        Dollars with a sign, such as -5.
    reason
        For the ledger.
    reference
        Your own id for it. A repeat changes nothing.
    """
    micros = values.amount("AMOUNT", amount)
    with options.connect() as client:
        entry = client.adjust_credit(
            pool=values.member(Pool, pool), amount_micros=micros, reason=reason, reference=reference
        ).entry
    _announce(entry, pool, options)


@credits.command
def ledger(
    *, schedule: OfSchedule = "", since: Since = "", options: WideListOptions = WIDE_LIST
) -> None:
    """List movements of credit, newest first."""
    with options.connect() as client:
        narrowed = _filter(client, schedule, since)
        found = options.take(client.list_ledger(page_size=options.page_size, filter=narrowed))
    columns: dict[str, Any] = {
        "time": lambda e: output.moment(e.create_time),
        **({"user": lambda e: e.user_id} if options.everyone else {}),
        "kind": lambda e: output.word(e, "kind"),
        "purchased": lambda e: dollars(e.purchased_micros) if e.purchased_micros else "",
        "subscription": lambda e: dollars(e.subscription_micros) if e.subscription_micros else "",
        "for": _purpose,
    }
    output.table(options.json, found, columns, "No entries.", wrap=("user", "for"))


@credits.command
def spend(
    *,
    by: Literal["day", "schedule", "run"] = "day",
    by_label: str = "",
    schedule: OfSchedule = "",
    since: Since = "",
    options: WideListOptions = WIDE_LIST,
) -> None:
    """Sum the charges.

    Parameters
    ----------
    by
        What to sum by. Default: day.
    by_label
        Sum by this label's values instead.
    """
    with options.connect() as client:
        pages = client.sum_ledger(
            page_size=options.page_size,
            filter=_filter(client, schedule, since),
            group_by=values.member(GroupBy, "label" if by_label else by),
            label_key=by_label,
            time_zone=session.time_zone(),
        )
        found = options.take(pages)
    columns: dict[str, Any] = {
        "key": lambda s: s.key or "(none)",
        "purchased": lambda s: dollars(s.purchased_micros),
        "subscription": lambda s: dollars(s.subscription_micros),
        "charges": lambda s: s.charges,
    }
    output.table(options.json, found, columns, "No charges.", wrap=["key"])


@credits.command
def prices(*, options: ListOptions = LIST) -> None:
    """List the prices that operators have set, per million tokens."""
    with options.connect() as client:
        found = options.take(client.list_prices(page_size=options.page_size))
    columns: dict[str, Any] = {
        "model": lambda p: p.model,
        "input": lambda p: dollars(p.input_micros),
        "output": lambda p: dollars(p.output_micros),
    }
    output.table(options.json, found, columns, "No prices set: the published ones apply.")


@credits.command
def set_price(
    model: str, input_price: str, output_price: str, /, *, options: Options = PLAIN
) -> None:
    """Set a model's price, in place of the published one. It needs an admin key.

    Parameters
    ----------
    model
        Such as openai:llama3.
    input_price
        Dollars per million input tokens.
    output_price
        Dollars per million output tokens.
    """
    price = Price(
        model=model,
        input_micros=values.amount("INPUT_PRICE", input_price),
        output_micros=values.amount("OUTPUT_PRICE", output_price),
    )
    with options.connect() as client:
        stored = client.put_price(price=price).price
    costs = f"{dollars(stored.input_micros)} in and {dollars(stored.output_micros)} out"
    output.result(options.json, stored, f"{stored.model} costs {costs}, per million tokens.")


def _filter(client: Client, schedule: str, since: str) -> LedgerFilter:
    return LedgerFilter(
        schedule_id=schedule and lookup.schedule(client, schedule),
        start_time=values.option("--since", values.moment, since, since and session.time_zone()),
    )


def _purpose(entry: LedgerEntry) -> str:
    if not entry.run_id:
        return entry.reason or ("" if entry.kind == ENTRY_KIND_CREDIT else entry.reference)
    estimated = " (estimated)" * entry.usage.estimated
    return f"{entry.agent_id}, run {output.short(entry.run_id)}{estimated}"


def _announce(entry: LedgerEntry, pool: str, options: Options) -> None:
    amount = dollars(entry.purchased_micros + entry.subscription_micros)
    output.result(options.json, entry, f"Booked {amount} to the {pool} pool of {entry.user_id}.")
