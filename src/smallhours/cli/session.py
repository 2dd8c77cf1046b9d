"""Who a command calls as, where, and in which time zone."""

import os
from collections.abc import Callable

from smallhours.client import Client
from smallhours.stack.home import Home


def environment() -> dict[str, str]:
    """The environment, with the local stack filling in the addresses, the key and the user."""
    return {**os.environ, **Home.find().client_settings()}


def connect(on_warning: Callable[[str], object] = print) -> Client:
    return Client(env=environment(), retry_for=2, on_warning=on_warning)
