"""How secrets in the environment of `up` become the stack's own.

They are stored before a service is given them: from that moment it may encrypt with them, even if
`up` then fails or is killed. A value that is replaced goes to a file that no service reads.
"""

import itertools
from collections.abc import Collection, Mapping

from smallhours.settings import Setting, key_ring, secret_ring
from smallhours.stack import environment
from smallhours.stack.errors import StackError
from smallhours.stack.files import write_private
from smallhours.stack.home import Home


def given(environ: Mapping[str, str], starting: Collection[str]) -> dict[str, str]:
    """The secrets in `environ` that a service about to start will get. Refuses a malformed one."""
    found = {
        name: environ[name].strip()
        for name, holders in environment.SECRET_HOLDERS.items()
        if name in environ and not holders.isdisjoint(starting)
    }
    for name in found:
        parse = key_ring if name.endswith("_KEYS") else secret_ring
        Setting(name, parse, None, "Leave it out to use the stack's own.")(found)
    return found


def require_continuity(home: Home, secrets: Mapping[str, str]) -> None:
    """Each step of a rotation keeps the entry in use. A typo or a stranger's secret does not."""
    stored = home.stored()
    broken = [
        name
        for name, value in secrets.items()
        if name in stored and _entries(stored[name])[0] not in _entries(value)
    ]
    if broken:
        raise StackError(
            f"This shell's {', '.join(broken)} would drop the secret that the stack is using, the "
            f"first of its list in {home.settings_file}. Unset it, or keep that one in the list. "
            "After a leak, or if the data is under this shell's, run `up --replace-secrets`."
        )


def require_holders_stopped(environ: Mapping[str, str], running: Collection[str]) -> None:
    """A service that kept running would go on accepting the secret that is being replaced."""
    holders = (names for name, names in environment.SECRET_HOLDERS.items() if name in environ)
    if left := sorted(set(running).intersection(itertools.chain(*holders))):
        raise StackError(
            f"Still running with the old secrets: {', '.join(left)}. Run `down` first."
        )


def keep(home: Home, secrets: Mapping[str, str]) -> list[str]:
    """Store `secrets`, and make any that the stack lacks. Returns the names of those replaced."""
    stored = home.stored()
    replaced = [name for name, value in secrets.items() if stored.get(name, value) != value]
    if replaced:
        earlier = home.retired_file.read_text() if home.retired_file.exists() else ""
        lines = "".join(f"{name}={stored[name]}\n" for name in replaced)
        write_private(home.retired_file, earlier + lines)
    home.store(environment.new_secrets() | stored | dict(secrets))
    return replaced


def _entries(ring: str) -> list[str]:
    return [entry.strip().rstrip("=") for entry in ring.split(",")]
