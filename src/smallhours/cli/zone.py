"""The terminal's time zone."""

import os
import warnings
from zoneinfo import ZoneInfo

import tzlocal

from smallhours.cli.exits import Mistake


def terminal_zone() -> str:
    """Its IANA name."""
    chosen = os.environ.get("TZ", "").removeprefix(":").removeprefix("/etc/localtime")
    try:
        with warnings.catch_warnings(action="ignore"):
            name = chosen.rpartition("zoneinfo/")[2] or tzlocal.get_localzone_name()
            return ZoneInfo(name or "UTC").key
    except (LookupError, ValueError, OSError):
        raise Mistake(
            "This terminal's time zone has no IANA name. Set TZ to one, such as Europe/Berlin."
        ) from None


def display_zone() -> ZoneInfo | None:
    """None leaves it to the system, whose rules may be older than the scheduler's."""
    try:
        return ZoneInfo(terminal_zone())
    except Mistake:
        return None
