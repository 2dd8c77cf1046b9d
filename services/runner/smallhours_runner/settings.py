"""The runner's own settings."""

from smallhours.settings import Setting, count, duration, key_ring, retention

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
