"""The runner's own settings."""

import math
import re
from decimal import Decimal

from smallhours.settings import Setting, count, duration, key_ring, retention


def _model_price(text: str) -> tuple[int, ...]:
    """In millionths of a dollar, rounded up."""
    parts = [part.strip().removeprefix("$") for part in text.split(",")] if text else []
    numbers = all(re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?|\.[0-9]+", part) for part in parts)
    if len(parts) not in (0, 2) or not numbers:
        raise ValueError("it must be INPUT,OUTPUT in dollars per million tokens, such as 0.15,0.60")
    return tuple(math.ceil(Decimal(part) * 1_000_000) for part in parts)


CONNECTOR_KEYS = Setting(
    "SMALLHOURS_CONNECTOR_KEYS",
    key_ring,
    None,
    "The keys that encrypt connector tokens, webhook secrets and the grants of queued runs.",
)
FETCH_ALLOW = Setting(
    "SMALLHOURS_FETCH_ALLOW",
    str,
    "",
    "Private networks that fetches and webhooks may reach, comma-separated.",
)
LEASE = Setting(
    "SMALLHOURS_RUN_LEASE",
    duration,
    "20s",
    "How long a runner may be silent before its runs end as interrupted.",
)
APPROVAL_TIMEOUT = Setting(
    "SMALLHOURS_APPROVAL_TIMEOUT", duration, "24h", "How long a parked run waits for its answers."
)
MAX_RUNS = Setting(
    "SMALLHOURS_MAX_RUNS", count, "5000", "Runs that may run at once in the deployment."
)
MAX_RUNS_PER_USER = Setting(
    "SMALLHOURS_MAX_RUNS_PER_USER", count, "25", "Runs that may run at once for one user."
)
MAX_RUNS_PER_REPLICA = Setting(
    "SMALLHOURS_MAX_RUNS_PER_REPLICA", count, "3000", "Runs that one replica takes on at once."
)
RUN_RETENTION = Setting(
    "SMALLHOURS_RUN_RETENTION",
    retention,
    "90d",
    "How long ended runs are kept, or `forever`. A schedule's last result is always kept.",
)
EVENT_RETENTION = Setting(
    "SMALLHOURS_EVENT_RETENTION",
    retention,
    "30d",
    "How long the event streams of ended runs are kept, or `forever`.",
)
MODEL = Setting(
    "SMALLHOURS_MODEL", str, "", "The model of agents that name none, such as `openai:gpt-4o-mini`."
)
MODEL_BASE_URL = Setting(
    "SMALLHOURS_MODEL_BASE_URL",
    str,
    "",
    "Where all models of SMALLHOURS_MODEL's provider are served, such as Ollama's `/v1` URL.",
)
OPENAI_API_KEY = Setting(
    "OPENAI_API_KEY", str, "", "The key for `openai:` models. Optional with a base URL."
)
ANTHROPIC_API_KEY = Setting("ANTHROPIC_API_KEY", str, "", "The key for `anthropic:` models.")
MODEL_PRICE = Setting(
    "SMALLHOURS_MODEL_PRICE",
    _model_price,
    "",
    "The price of SMALLHOURS_MODEL as `INPUT,OUTPUT`, in dollars per million tokens.",
)
MESSAGE_RETENTION = Setting(
    "SMALLHOURS_MESSAGE_RETENTION",
    retention,
    "forever",
    "How long messages are kept, or `forever`. A schedule's last result is always kept.",
)
SNAPSHOT_RETENTION = Setting(
    "SMALLHOURS_SNAPSHOT_RETENTION",
    retention,
    "30d",
    "How long after its last run a channel with no watchlist keeps its snapshots, or `forever`.",
)
FEED_RETENTION = Setting(
    "SMALLHOURS_FEED_RETENTION",
    retention,
    "30d",
    "How long feed entries and finished webhook deliveries are kept, or `forever`.",
)
WEBHOOK_BACKOFF = Setting(
    "SMALLHOURS_WEBHOOK_BACKOFF",
    duration,
    "5s",
    "The wait before a delivery's second attempt. Each later wait is three times as long.",
)
