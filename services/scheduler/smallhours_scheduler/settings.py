"""The scheduler's own settings."""

from dataclasses import dataclass
from datetime import timedelta

from smallhours.settings import Setting, count, duration, retention, switch
from smallhours.settings import address as parse_address

SWEEP = Setting(
    "SMALLHOURS_SWEEP", switch, "on", "Off makes `serve scheduler` claim nothing. It still settles."
)
SWEEP_PERIOD = Setting(
    "SMALLHOURS_SWEEP_PERIOD",
    duration,
    "5m",
    "How often `sweep --once` is run. Replies warn once two periods pass without a sweep.",
)
MIN_INTERVAL = Setting(
    "SMALLHOURS_MIN_INTERVAL", duration, "15m", "The shortest gap of a recurring schedule."
)
MAX_ENABLED_PER_USER = Setting(
    "SMALLHOURS_MAX_ENABLED_PER_USER",
    count,
    "20",
    "How many schedules a user may have switched on.",
)
FIRING_RETENTION = Setting(
    "SMALLHOURS_FIRING_RETENTION",
    retention,
    "90d",
    "How long firings are kept, or `forever`. A schedule's newest is always kept.",
)
SERVER_INTERNAL_URL = Setting(
    "SERVER_INTERNAL_URL",
    parse_address,
    "",
    "Where the sweep reaches the runner, if not at SMALLHOURS_RUNNER_ADDR.",
)


@dataclass(frozen=True)
class Limits:
    floor: timedelta
    max_enabled: int
