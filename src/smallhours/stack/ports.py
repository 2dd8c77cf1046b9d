"""Finding out whether an address can be listened on."""

import random
import socket

LOOPBACK = "127.0.0.1"


def why_unusable(host: str, port: int) -> OSError | None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        return error
    return None


def free_port() -> int:
    """A free port below the range that outgoing connections use, so it is free after a restart."""
    for port in random.SystemRandom().sample(range(15_000, 32_000), 1000):
        if why_unusable(LOOPBACK, port) is None:
            return port
    raise OSError(f"No port on {LOOPBACK} can be listened on")
