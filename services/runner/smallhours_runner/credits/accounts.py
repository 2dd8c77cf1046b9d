"""A user's two pools. Whoever moves or holds credit holds the lock on the account's row."""

from typing import NamedTuple

from smallhours.service.db import Connection, Executor


class Split(NamedTuple):
    """An amount in each pool, in millionths of a dollar."""

    subscription: int = 0
    purchased: int = 0


class Account(NamedTuple):
    subscription_micros: int = 0
    purchased_micros: int = 0
    subscription_held_micros: int = 0
    purchased_held_micros: int = 0

    @property
    def balance(self) -> Split:
        return Split(self.subscription_micros, self.purchased_micros)

    @property
    def free(self) -> Split:
        return Split(
            self.subscription_micros - self.subscription_held_micros,
            self.purchased_micros - self.purchased_held_micros,
        )


COLUMNS = ", ".join(Account._fields)
_SELECT = f"SELECT {COLUMNS} FROM runner.accounts WHERE user_id = $1"


def draw(available: Split, micros: int, purchased_only: bool) -> Split | None:
    """The one billing rule: subscription first, unless it is out of reach. None if short."""
    subscription = 0 if purchased_only else min(micros, available.subscription)
    purchased = micros - subscription
    return Split(subscription, purchased) if purchased <= available.purchased else None


def dollars(micros: int) -> str:
    whole, part = divmod(micros, 1_000_000)
    return f"${whole:,}.{f'{part:06}'.rstrip('0'):0<2}"


async def get(conn: Executor, user_id: str) -> Account:
    return Account(*await conn.fetchrow(_SELECT, user_id) or ())


async def lock(conn: Connection, user_id: str) -> Account:
    return Account(*await conn.fetchrow(f"{_SELECT} FOR UPDATE", user_id) or ())


async def open_and_lock(conn: Connection, user_id: str) -> Account:
    await conn.execute(
        "INSERT INTO runner.accounts (user_id) VALUES ($1) ON CONFLICT DO NOTHING", user_id
    )
    return await lock(conn, user_id)
