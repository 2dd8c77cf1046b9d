"""Who a command calls as and where, and the options that commands share."""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from cyclopts import Group, Parameter, validators

from smallhours.cli import output, zone
from smallhours.cli.exits import REFUSED, Mistake
from smallhours.client import Client
from smallhours.stack.home import Home

T = TypeVar("T")
Count = Annotated[int, Parameter(show_default=True, validator=validators.Number(gte=0, lte=10**9))]
_COMMON = Group("Common options", sort_key=1)
time_zone = zone.terminal_zone


def environment() -> dict[str, str]:
    """The environment, with the local stack filling in the addresses, the key and the user."""
    return {**os.environ, **Home.find().client_settings()}


def confirm(question: str, already: bool) -> None:
    if already:
        return
    if not sys.stdin.isatty():
        raise Mistake(f"{question} This cannot be undone: add --yes to go ahead.")
    output.note(f"{question} This cannot be undone. [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SystemExit(REFUSED)


@Parameter(name="*", group=_COMMON)
@dataclass(frozen=True)
class Options:
    user: str | None = None
    """The user to act for. Default: SMALLHOURS_USER, or the local stack's."""

    json: bool = False
    """Print JSON."""

    def connect(self) -> Client:
        if self.user is not None and not self.user.strip():
            # Likely a shell variable that is not set. An admin key would reach everyone's.
            raise Mistake("--user is empty. Give it a user's id, or leave it out.")
        # A person would rather hear at once that a service is down. Each warning is said once.
        warn: Callable[[str], None] = functools.cache(output.warn)
        return Client(user=self.user, env=environment(), retry_for=2, on_warning=warn)


@Parameter(name="*", group=_COMMON)
@dataclass(frozen=True)
class ListOptions(Options):
    limit: Count = 50
    """At most this many; 0 for all."""

    @property
    def page_size(self) -> int:
        return min(self.limit + 1, 1000) if self.limit else 1000

    def take(self, items: Iterable[T]) -> list[T]:
        taken = list(itertools.islice(items, self.limit + 1 if self.limit else None))
        if self.limit and len(taken) > self.limit:
            output.note(f"Showing {self.limit}. There are more: --limit 0 shows all.")
            taken.pop()
        return taken


@Parameter(name="*", group=_COMMON)
@dataclass(frozen=True)
class WideListOptions(ListOptions):
    everyone: bool = False
    """Every user's. It needs an admin key."""

    def connect(self) -> Client:
        client = super().connect()
        return client.as_user("") if self.everyone else client


PLAIN, LIST, WIDE_LIST = Options(), ListOptions(), WideListOptions()
