"""Finds what a person means: by its id, by the end of its id, or by its name."""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from smallhours import errors
from smallhours.cli import output, values
from smallhours.cli.exits import Mistake
from smallhours.client import Client

is_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_SHORTEST_ENDING = 6
RECENT_RUNS = 2000


def schedule(client: Client, text: str) -> str:
    return _find("schedule", text, lambda: client.list_schedules(page_size=1000))


def run(client: Client, text: str) -> str:
    return _find(
        "run", text, lambda: itertools.islice(client.list_runs(page_size=200), RECENT_RUNS)
    )


def channel(client: Client, text: str | None) -> str:
    """No text is the private channel."""
    return _find("channel", text, lambda: client.list_channels(page_size=1000)) if text else ""


def webhook(client: Client, text: str) -> str:
    return _find("webhook", text, lambda: client.list_webhooks(page_size=1000))


def key(client: Client, text: str) -> str:
    return _find("key", text, lambda: client.list_keys(page_size=1000))


def _name(item: Any) -> str:
    return "private" if getattr(item, "private", False) else getattr(item, "name", "")


def _find(noun: str, text: str, candidates: Callable[[], Iterable[Any]]) -> str:
    wanted = values.name(text).casefold()
    if noun != "channel" and is_id(wanted):
        return wanted
    found = []
    for item in candidates() if wanted else ():
        if item.id == text:
            return text
        by_ending = len(wanted) >= _SHORTEST_ENDING and is_id(item.id)
        if (by_ending and item.id.endswith(wanted)) or (
            values.name(_name(item)).casefold() == wanted
        ):
            found.append(str(item.id))
    if len(found) > 1:
        ids = ", ".join(found[:5])
        raise Mistake(f"{text!r} fits {len(found)} {noun}s. Use an id: {ids}.")
    if not found:
        raise errors.NotFound(
            f"{noun.upper()}_NOT_FOUND",
            f"No {noun} is called {output.one_line(text, 80)!r}. See `smallhours {noun}s list`.",
        )
    return found[0]
