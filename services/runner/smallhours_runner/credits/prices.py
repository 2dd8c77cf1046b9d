"""What a model costs: an operator's price, else the setting, else the published one."""

import asyncio
import functools
import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from smallhours import errors
from smallhours.runner.v1.credits_pb2 import Price, Usage
from smallhours.service import checks
from smallhours.service.db import Executor
from smallhours.settings import Env
from smallhours_runner import settings

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

MAX_PRICE = 10**12
_KINDS = ("input", "output", "cache_read", "cache_write")
_COLUMNS = tuple(f"{kind}_micros" for kind in _KINDS)
_MILLION = 1_000_000


class Tariff(NamedTuple):
    """A model's prices. Each applies to all of a call whose input is longer than its threshold."""

    tiers: tuple[tuple[int, Price], ...]

    def bound(self, input_tokens: int, output_tokens: int) -> int:
        """The most that a call within these token counts can cost, however its input is cached."""
        return max(
            _round_up(
                input_tokens * max(p.input_micros, p.cache_read_micros, p.cache_write_micros)
                + output_tokens * p.output_micros
            )
            for p in self._reached(input_tokens)
        )

    def charge(self, usage: Usage) -> tuple[int, Price]:
        """What the usage costs, and the unit prices that say so."""
        read = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        price = self._reached(read)[-1]
        parts = (getattr(usage, f"{k}_tokens") * getattr(price, f"{k}_micros") for k in _KINDS)
        return _round_up(sum(parts)), price

    def _reached(self, input_tokens: int) -> list[Price]:
        return [price for start, price in self.tiers if not start or input_tokens > start]


def _round_up(micros_times_a_million: int) -> int:
    return -(-micros_times_a_million // _MILLION)


async def tariff(conn: Executor, env: Env, model: str) -> Tariff:
    """Raises FailedPrecondition for a model with no known price."""
    if row := await conn.fetchrow("SELECT * FROM runner.prices WHERE model = $1", model):
        return Tariff(((0, Price(**dict(row))),))
    if model == settings.MODEL(env) and (stated := settings.MODEL_PRICE(env)):
        price = Price(model=model, input_micros=stated[0], output_micros=stated[1])
        return Tariff(((0, complete(price)),))
    # The first lookup imports the price list, which would stall every other run.
    info = await asyncio.to_thread(_published, model)
    if info and (found := _published_tariff(model, info, datetime.now(UTC))):
        return found
    raise errors.FailedPrecondition(
        "PRICE_UNKNOWN",
        f"No price is known for the model {model}. An administrator can set one with PutPrice or,"
        " for the default model, with SMALLHOURS_MODEL_PRICE.",
    )


@functools.lru_cache(maxsize=256)
def _published(model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    provider, _, name = model.partition(":")
    try:
        return get_snapshot().find_provider_model(name, None, provider, None)[1]
    except LookupError:
        return None


def _published_tariff(model: str, info: "ModelInfo", now: datetime) -> Tariff | None:
    listed = info.get_prices(now)
    rates = {
        f"{k}_micros": rate for k in _KINDS if (rate := getattr(listed, f"{k}_mtok")) is not None
    }
    if not {"input_micros", "output_micros"} <= rates.keys():
        return None
    starts = {0} | {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    tiers = []
    for start in sorted(starts):
        price = Price(model=model)
        for column, rate in rates.items():
            setattr(price, column, _rate_beyond(rate, start))
        tiers.append((start, complete(price)))
    return Tariff(tuple(tiers))


def _rate_beyond(rate: "Decimal | TieredPrices", start: int) -> int:
    if not isinstance(rate, Decimal):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return math.ceil(rate * _MILLION)


def complete(price: Price) -> Price:
    """Cached input with no price of its own costs what other input does."""
    for column in ("cache_read_micros", "cache_write_micros"):
        if not price.HasField(column):
            setattr(price, column, price.input_micros)
    return price


async def put(conn: Executor, price: Price) -> Price:
    price.model = checks.text("price.model", price.model, checks.MAX_ID, required=True).strip()
    if not all(price.model.partition(":")):
        raise checks.invalid("price.model", "must be PROVIDER:NAME, such as openai:llama3")
    complete(price)
    await conn.execute(
        f"""INSERT INTO runner.prices (model, {", ".join(_COLUMNS)}) VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (model) DO UPDATE SET ({", ".join(_COLUMNS)}) = ($2, $3, $4, $5)""",
        price.model,
        *(checks.number(f"price.{c}", getattr(price, c), 0, MAX_PRICE) for c in _COLUMNS),
    )
    return price


async def listing(conn: Executor, after: str, limit: int) -> list[Price]:
    rows = await conn.fetch(
        "SELECT * FROM runner.prices WHERE model > $1 ORDER BY model LIMIT $2", after, limit
    )
    return [Price(**dict(row)) for row in rows]


async def delete(conn: Executor, model: str) -> bool:
    return await conn.execute("DELETE FROM runner.prices WHERE model = $1", model) == "DELETE 1"
