"""The stack's secrets, and which process is given which."""

import secrets
from collections.abc import Mapping

from smallhours.stack.home import API_KEY

PROVIDERS = ("OPENAI_", "ANTHROPIC_")
SECRET_HOLDERS = {
    "SMALLHOURS_GRANT_KEYS": {"grants"},
    "SMALLHOURS_MINT_SECRET": {"scheduler", "grants"},
    "WORKER_SHARED_SECRET": {"scheduler", "runner"},
    "SMALLHOURS_RUNNER_SECRET": {"runner", "scheduler"},
    "SMALLHOURS_CONNECTOR_KEYS": {"runner"},
}
SCHEDULER_ONLY = (
    "SMALLHOURS_SWEEP",
    "SMALLHOURS_SWEEP_PERIOD",
    "SMALLHOURS_MIN_INTERVAL",
    "SMALLHOURS_MAX_ENABLED_PER_USER",
    "SMALLHOURS_FIRING_RETENTION",
    "SERVER_INTERNAL_URL",
)


def new_secrets() -> dict[str, str]:
    """32 random bytes each, as base64url: the form that every one of them accepts."""
    return {name: secrets.token_urlsafe(32) for name in SECRET_HOLDERS}


def for_service(service: str, settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if _may_hold(service, name)}


def _may_hold(service: str, name: str) -> bool:
    if name in SECRET_HOLDERS:
        return service in SECRET_HOLDERS[name]
    if name in SCHEDULER_ONLY:
        return service == "scheduler"
    if name == API_KEY:
        return False
    if name.endswith("_API_KEY") or is_for_the_model(name):
        return service == "runner"
    return True


def is_for_the_model(name: str) -> bool:
    return name.startswith(("SMALLHOURS_MODEL", *PROVIDERS))


def is_setting(name: str) -> bool:
    return name in (*SECRET_HOLDERS, *SCHEDULER_ONLY) or name.startswith(
        ("SMALLHOURS_", *PROVIDERS)
    )
