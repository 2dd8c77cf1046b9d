"""Settings come from the environment. Each is declared once, with the words of its reference."""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Generic, TypeVar

import durationpy

T = TypeVar("T")
Env = Mapping[str, str]


class SettingError(Exception):
    """A setting is missing or wrong. The message names it, and never shows its value."""


@dataclass(frozen=True)
class Setting(Generic[T]):
    name: str
    parse: Callable[[str], T]
    default: str | None  # None: required
    about: str

    def __call__(self, env: Env) -> T:
        text = env.get(self.name, "").strip() or self.default
        if text is None:
            raise SettingError(f"{self.name} is not set. {self.about}")
        try:
            return self.parse(text)
        except ValueError as error:
            raise SettingError(f"{self.name} is wrong: {error}.") from None


def switch(text: str) -> bool:
    if text.lower() not in ("on", "off", "true", "false", "1", "0"):
        raise ValueError("it must be on or off")
    return text.lower() in ("on", "true", "1")


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        raise ValueError("it must be a whole number from 1 to 999999999")
    return int(text)


def duration(text: str) -> timedelta:
    """Such as `90s`, `15m` or `30d`. A bare number is seconds."""
    text = text.lower().replace(" ", "")
    text += "s" if text[-1:].isdigit() and not re.search("[a-z]", text) else ""
    if not re.fullmatch(r"([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h|d|w)){1,6}", text):
        raise ValueError("it must be a duration such as 90s, 15m or 30d")
    value: timedelta = durationpy.from_str(text)
    return value


def retention(text: str) -> timedelta | None:
    """An age in hours, days or weeks, or `forever`."""
    if text.lower() == "forever":
        return None
    # Deleting cannot be undone, and `0` may mean never, `90` days and `6m` months.
    if not (re.fullmatch(r"([0-9. ]+[hdw])+", text.lower()) and (age := duration(text))):
        raise ValueError("it must be forever, or an age in hours, days or weeks, such as 30d")
    return age


def address(text: str) -> str:
    """`host:port`, which may follow `http://` or `grpc://`."""
    text = re.sub(r"^(https?|grpcs?)://", "", text).rstrip("/")
    port = re.fullmatch(r"\S+:([0-9]{1,5})", text)
    if text and not (port and int(port[1]) < 65536):
        raise ValueError("it must be host:port")
    return text


def secret_ring(text: str) -> tuple[str, ...]:
    """Comma-separated secrets: the first is presented and all are accepted, so they can rotate."""
    ring = tuple(entry.strip() for entry in text.split(","))
    if not all(re.fullmatch(r"[!-~]{32,1000}", entry) for entry in ring):
        raise ValueError("it is too short or not plain ASCII; use at least 32 characters a secret")
    return ring


def key_ring(text: str) -> tuple[bytes, ...]:
    """Comma-separated base64url keys: the first signs or encrypts, and all are tried."""
    entries = [entry.strip().rstrip("=") for entry in text.split(",")]
    if not all(re.fullmatch(r"[\w-]{43,}", e, re.ASCII) and len(e) % 4 != 1 for e in entries):
        raise ValueError("it is too short or not base64url; use at least 32 random bytes a key")
    return tuple(base64.urlsafe_b64decode(entry + "==") for entry in entries)


def file_content(text: str) -> bytes | None:
    try:
        return Path(text).read_bytes() if text else None
    except OSError as error:
        raise ValueError(f"cannot read {text}: {error.strerror}") from None


def _postgres_url(text: str) -> str:
    if text and not text.startswith(("postgresql://", "postgres://")):
        raise ValueError("it must begin with postgresql://")
    return text


SCHEDULER_ADDR = Setting(
    "SMALLHOURS_SCHEDULER_ADDR", address, "127.0.0.1:7451", "Where the scheduler is."
)
RUNNER_ADDR = Setting("SMALLHOURS_RUNNER_ADDR", address, "127.0.0.1:7452", "Where the runner is.")
GRANTS_ADDR = Setting("SMALLHOURS_GRANTS_ADDR", address, "127.0.0.1:7453", "Where grants is.")
LISTEN = Setting(
    "SMALLHOURS_LISTEN", address, "", "Where this service listens, if not at its own address."
)
METRICS_ADDR = Setting(
    "SMALLHOURS_METRICS_ADDR", address, "", "Where this service serves Prometheus metrics."
)
DATABASE_URL = Setting(
    "SMALLHOURS_DATABASE_URL", _postgres_url, None, "The PostgreSQL URL of this service's database."
)
DATABASE_CONNECTIONS = Setting(
    "SMALLHOURS_DATABASE_CONNECTIONS", count, "10", "The size of a replica's connection pool."
)
DATABASE_POOLER = Setting(
    "SMALLHOURS_DATABASE_POOLER",
    switch,
    "off",
    "On when the database URL leads to PgBouncer in transaction mode.",
)
DATABASE_LISTEN_URL = Setting(
    "SMALLHOURS_DATABASE_LISTEN_URL",
    _postgres_url,
    "",
    "Behind a pooler, a direct URL for LISTEN. Without it, waits last until the next poll.",
)
TLS_CERT = Setting(
    "SMALLHOURS_TLS_CERT",
    file_content,
    "",
    "The path of a PEM certificate chain, to serve TLS with and to present as a client.",
)
TLS_KEY = Setting("SMALLHOURS_TLS_KEY", file_content, "", "The path of that certificate's key.")
TLS_CA = Setting(
    "SMALLHOURS_TLS_CA",
    file_content,
    "",
    "The path of the PEM authorities to trust, in place of the public ones.",
)
TLS_CLIENT_AUTH = Setting(
    "SMALLHOURS_TLS_CLIENT_AUTH", switch, "off", "On requires a client certificate (mutual TLS)."
)
ALLOW_PLAINTEXT = Setting(
    "SMALLHOURS_ALLOW_PLAINTEXT", switch, "off", "On allows listening beyond loopback without TLS."
)
DRAIN_TIME = Setting(
    "SMALLHOURS_DRAIN_TIME", duration, "25s", "How long running work gets to finish after SIGTERM."
)
USER_RATE = Setting(
    "SMALLHOURS_USER_RATE",
    count,
    "200",
    "Calls a second that one user's keys and grants may make to a replica; bursts are 5x.",
)
SERVICE_RATE = Setting(
    "SMALLHOURS_SERVICE_RATE", count, "10000", "The same for one admin or service key."
)
MAX_STREAMS = Setting(
    "SMALLHOURS_MAX_STREAMS", count, "200", "Streams that may be open for one user on a replica."
)
LOG_LEVEL = Setting(
    "SMALLHOURS_LOG_LEVEL",
    str.upper,
    "INFO",
    "The least level logged: debug, info, warning, error.",
)
WORKER_SHARED_SECRET = Setting(
    "WORKER_SHARED_SECRET", secret_ring, None, "What the sweep presents to the runner."
)
MINT_SECRET = Setting(
    "SMALLHOURS_MINT_SECRET",
    secret_ring,
    None,
    "What the scheduler presents to grants, to mint and revoke. The runner must never have it.",
)
RUNNER_SECRET = Setting(
    "SMALLHOURS_RUNNER_SECRET",
    secret_ring,
    None,
    "What the runner presents to the scheduler, to book for an attended run.",
)
