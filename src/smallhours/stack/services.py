"""The three services as processes: how each is run, and whether it is there."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import psutil

from smallhours.settings import DRAIN_TIME, LISTEN, TLS_CA, TLS_CERT, TLS_KEY, SettingError
from smallhours.stack import environment, health, ports, postgres, processes
from smallhours.stack.errors import StackError
from smallhours.stack.home import DATABASE_URL, DEFAULT_ADDRESSES, SERVICES, Home, address_setting

SET_BY_UP = ("SMALLHOURS_LISTEN", "SMALLHOURS_METRICS_ADDR")
START_SECONDS = 120


@dataclass(frozen=True)
class State:
    pid: int | None
    healthy: bool


def settings(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    """`environ`, and the stack's own value for whatever it does not set. Empty counts as set."""
    stored = home.stored()
    if DATABASE_URL not in stored and postgres.exists(home.postgres):
        stored[DATABASE_URL] = postgres.url(home.postgres)
    # `status` reads these files too, perhaps from another folder.
    files = [file.name for file in (TLS_CA, TLS_CERT, TLS_KEY) if environ.get(file.name)]
    return stored | dict(environ) | {name: os.path.abspath(environ[name]) for name in files}


def address(service: str, settings: Mapping[str, str]) -> str:
    name = address_setting(service)
    return settings.get(name) or DEFAULT_ADDRESSES[name]


def _argv(service: str, *arguments: str) -> list[str]:
    # -P keeps the current folder off the import path: this process is about to hold secrets.
    return [sys.executable, "-P", "-m", f"smallhours_{service}", *arguments]


def become(service: str, *arguments: str, settings: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that whoever started it signals the service itself."""
    sys.stdout.flush()
    own = environment.for_service(service, settings)
    os.execve(sys.executable, _argv(service, *arguments), own)


def run(service: str, command: str, settings: Mapping[str, str]) -> str:
    """Run one of a service's commands to its end, and return what it printed."""
    own = environment.for_service(service, settings)
    done = subprocess.run(_argv(service, command), env=own, capture_output=True, text=True)
    if done.returncode:
        raise StackError(f"{service}: {command} failed:\n{(done.stderr or done.stdout).strip()}")
    return done.stdout


def find(home: Home, service: str) -> psutil.Process | None:
    """The process at the stack's address, whether `up` or `serve` started it."""
    started = processes.find(home.pid_file(service))
    return started or processes.find(home.pid_file(service, by_hand=True))


def start(home: Home, service: str, settings: Mapping[str, str]) -> None:
    own = environment.for_service(service, settings)
    own.pop("SMALLHOURS_LISTEN", None)
    if metrics := own.get("SMALLHOURS_METRICS_ADDR"):
        # Three processes cannot share a port. They count up as the gRPC ports do.
        _, port = ports.split("SMALLHOURS_METRICS_ADDR", metrics)
        port += SERVICES.index(service)
        own["SMALLHOURS_METRICS_ADDR"] = f"{metrics.rpartition(':')[0]}:{port}"
    argv = _argv(service, "serve")
    processes.spawn(argv, pid_file=home.pid_file(service), log=home.log(service), env=own)


def wait_until_healthy(home: Home, log_starts: Mapping[str, int]) -> None:
    deadline = time.monotonic() + START_SECONDS
    waiting = list(SERVICES)
    while waiting := [name for name in waiting if not state(home, name).healthy]:
        dead = [name for name in SERVICES if find(home, name) is None]
        if dead or time.monotonic() > deadline:
            name = (dead or waiting)[0]
            what = "stopped as it started" if dead else f"was not healthy in {START_SECONDS} s"
            said = processes.last_words(home.log(name), log_starts[name])
            raise StackError(f"The {name} service {what}:\n{said}")
        time.sleep(0.1)


def stop(home: Home, service: str) -> bool:
    """Give the service the time that it was told it has to drain, then kill it."""
    drain = DRAIN_TIME({})
    if process := processes.find(home.pid_file(service)):
        with suppress(psutil.Error, SettingError):
            drain = DRAIN_TIME(process.environ())
    return processes.stop(home.pid_file(service), [(signal.SIGTERM, drain.total_seconds() + 15)])


def state(home: Home, service: str) -> State:
    process = find(home, service)
    if process is None:
        return State(None, False)
    try:
        # Its own settings say where it listens and whether with TLS; this shell's may not.
        own = process.environ()
        place = own.get(LISTEN.name) or own[address_setting(service)]
        return State(process.pid, health.why_unhealthy(place, own) is None)
    except (psutil.Error, SettingError, KeyError):
        return State(process.pid, False)


def states(home: Home) -> dict[str, State]:
    return {service: state(home, service) for service in SERVICES}
