"""Finding out whether an address can be listened on."""

import errno
import random
import socket

from smallhours.stack.errors import StackError

LOOPBACK = "127.0.0.1"
# Below the range that outgoing connections use, so that a port is still free after a restart.
CANDIDATES = range(15_000, 32_000)

# A port looks free until its server starts, so none is offered twice.
_offered: set[int] = set()


def why_unusable(host: str, port: int) -> OSError | None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        return error
    return None


def free_port() -> int:
    for port in random.SystemRandom().sample(CANDIDATES, min(len(CANDIDATES), 1000)):
        if port not in _offered and why_unusable(LOOPBACK, port) is None:
            _offered.add(port)
            return port
    raise OSError(f"No port on {LOOPBACK} can be listened on")


def split(setting: str, address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65_536):
        raise StackError(f"{setting} must be HOST:PORT, such as 127.0.0.1:7451, not {address!r}.")
    return host.strip("[]"), int(port)


def require_free(setting: str, address: str) -> None:
    error = why_unusable(*split(setting, address))
    if error is None:
        return
    if error.errno != errno.EADDRINUSE:
        raise StackError(f"{setting}: {address} cannot be listened on: {error.strerror}.")
    raise StackError(
        f"{address} is already in use by another program, or by another Smallhours stack. Stop "
        f"that, or choose another port: {setting}={LOOPBACK}:{free_port()}"
    )
