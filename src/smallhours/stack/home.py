"""Where the local stack keeps its state, and how other commands find the stack.

Every command imports this module, so it imports nothing heavy.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from smallhours import settings
from smallhours.stack.errors import StackError
from smallhours.stack.files import write_private

ADDRESSES = {
    "scheduler": settings.SCHEDULER_ADDR,
    "runner": settings.RUNNER_ADDR,
    "grants": settings.GRANTS_ADDR,
}
SERVICES = tuple(ADDRESSES)
DEFAULT_ADDRESSES = {setting.name: setting({}) for setting in ADDRESSES.values()}
API_KEY = "SMALLHOURS_API_KEY"
USER = "SMALLHOURS_USER"
DEFAULT_USER = "local"
CLIENT_SETTINGS = (*DEFAULT_ADDRESSES, API_KEY, USER)
DATABASE_URL = settings.DATABASE_URL.name


def address_setting(service: str) -> str:
    return ADDRESSES[service].name


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls) -> Self:
        chosen = os.environ.get("SMALLHOURS_HOME") or "~/.smallhours"
        return cls(Path(os.path.expanduser(chosen)).absolute())

    @property
    def postgres(self) -> Path:
        return self.path / "postgres"

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def retired_file(self) -> Path:
        return self.path / "retired-secrets"

    @property
    def key_file(self) -> Path:
        """Apart from the settings, so that a shell can `cat` the key and nothing prints it."""
        return self.path / "admin-key"

    def log(self, service: str) -> Path:
        return self.path / "logs" / f"{service}.log"

    def pid_file(self, service: str, *, by_hand: bool = False) -> Path:
        """`serve` records itself apart from what `up` starts, so that `down` leaves it alone."""
        return self.path / "run" / f"{service}.{'by-hand' if by_hand else 'pid'}"

    def stored(self) -> dict[str, str]:
        """The addresses and secrets that `up` kept. Empty before the first `up`."""
        try:
            found = json.loads(self.settings_file.read_bytes())
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise StackError(f"{self.settings_file} cannot be read: {error}") from None
        if not isinstance(found, dict) or not all(isinstance(v, str) for v in found.values()):
            raise StackError(f"{self.settings_file} must be a JSON object whose values are text.")
        return found

    def store(self, values: Mapping[str, str]) -> None:
        write_private(self.settings_file, json.dumps(values, indent=2) + "\n")

    def own_client_settings(self) -> dict[str, str]:
        """The stack's three addresses and, once it has been up, its admin key and user."""
        stored = self.stored()
        own = {name: stored.get(name, default) for name, default in DEFAULT_ADDRESSES.items()}
        if self.key_file.exists():
            own[API_KEY] = self.key_file.read_text().strip()
            own[USER] = stored.get(USER, DEFAULT_USER)
        return own

    def client_settings(self, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
        """The three addresses, the key and the user that a client should use. `environ` wins.

        The stack's admin key goes to no address but the stack's own, and its user goes with no
        other key.
        """
        own = self.own_client_settings()
        given = {name: environ[name] for name in CLIENT_SETTINGS if environ.get(name)}
        if any(given.get(name, own[name]) != own[name] for name in DEFAULT_ADDRESSES):
            own.pop(API_KEY, None)
        if API_KEY not in own or given.get(API_KEY, own[API_KEY]) != own[API_KEY]:
            own.pop(USER, None)
        return own | given
