"""Where the local stack keeps its state, and how other commands find the stack.

Every command imports this module, so it uses the standard library only.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from smallhours.stack.errors import StackError
from smallhours.stack.files import write_private

# In the order in which they start: each calls only those before it.
SERVICES = ("grants", "runner", "scheduler")
DEFAULT_ADDRESSES = {
    "SMALLHOURS_SCHEDULER_ADDR": "127.0.0.1:7451",
    "SMALLHOURS_RUNNER_ADDR": "127.0.0.1:7452",
    "SMALLHOURS_GRANTS_ADDR": "127.0.0.1:7453",
}
API_KEY = "SMALLHOURS_API_KEY"
USER = "SMALLHOURS_USER"
DATABASE_URL = "SMALLHOURS_DATABASE_URL"


def address_setting(service: str) -> str:
    return f"SMALLHOURS_{service.upper()}_ADDR"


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

    def log(self, service: str) -> Path:
        return self.path / "logs" / f"{service}.log"

    def pid_file(self, service: str, *, by_hand: bool = False) -> Path:
        """`serve` records itself apart from what `up` starts, so that `down` leaves it alone."""
        return self.path / "run" / f"{service}.{'by-hand' if by_hand else 'pid'}"

    def stored(self) -> dict[str, str]:
        """The addresses, secrets and admin key that `up` kept. Empty before the first `up`."""
        try:
            settings = json.loads(self.settings_file.read_bytes())
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise StackError(f"{self.settings_file} cannot be read: {error}") from None
        if not isinstance(settings, dict) or not all(isinstance(v, str) for v in settings.values()):
            raise StackError(f"{self.settings_file} must be a JSON object whose values are text.")
        return settings

    def store(self, settings: Mapping[str, str]) -> None:
        write_private(self.settings_file, json.dumps(settings, indent=2) + "\n")

    def client_settings(self, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
        """The three addresses, the key and the user that a client should use. `environ` wins.

        The stack's admin key goes to no address but the stack's own, and its user goes with no
        other key.
        """
        local = DEFAULT_ADDRESSES | self.stored()
        found = {name: environ.get(name) or local[name] for name in DEFAULT_ADDRESSES}
        if API_KEY in local and found.items() <= local.items():
            found[API_KEY] = local[API_KEY]
        if environ.get(API_KEY):
            found[API_KEY] = environ[API_KEY]
        if environ.get(USER):
            found[USER] = environ[USER]
        elif API_KEY in found and found[API_KEY] == local.get(API_KEY):
            found[USER] = local[USER]
        return found
