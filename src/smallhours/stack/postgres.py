"""A private PostgreSQL, kept in one folder.

It listens on a loopback port and asks for a generated password, so other users of the machine
cannot get in. It has no Unix socket, whose path would limit how deep the folder may lie.
"""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from smallhours.stack import ports, postgres_programs, processes
from smallhours.stack.errors import StackError
from smallhours.stack.files import locked, private_folder, write_private

NAME = "smallhours"
START_SECONDS = 300  # Recovery after a crash replays up to max_wal_size.
ORPHAN_SECONDS = 20  # The children of a killed server take a moment to notice.
SETTINGS = {
    "listen_addresses": ports.LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "300",
    "shared_buffers": "256MB",
    "work_mem": "16MB",
    # A herd of schedules due at once should not force a checkpoint in its middle.
    "max_wal_size": "2GB",
    "random_page_cost": "1.1",
    # Compiling costs more than any of the services' short statements takes.
    "jit": "off",
    "timezone": "UTC",
    "log_timezone": "UTC",
}


def start(folder: Path, *, settings: Mapping[str, str] | None = None) -> str:
    """Start the server unless it runs, creating its data the first time. Returns its URL.

    The role is a superuser. The port stays the same across restarts unless somebody takes it.
    """
    folder = private_folder(folder.absolute())
    with locked(folder / "lock"):
        if not (folder / "data").exists():
            _create(folder)
        patience = time.monotonic() + ORPHAN_SECONDS
        while True:
            log_start = processes.log_size(folder / "log")
            if pid(folder) is None:
                _launch(folder, {**SETTINGS, **(settings or {})})
            if _becomes_ready(folder):
                return url(folder)
            said = processes.last_words(folder / "log", log_start)
            if "pre-existing shared memory" not in said or time.monotonic() > patience:
                raise StackError(f"PostgreSQL did not start:\n{said}")
            time.sleep(0.2)


def stop(folder: Path, *, immediate: bool = False) -> bool:
    """Stop the server and keep its data. `immediate` skips the checkpoint, as a crash would."""
    steps = [(signal.SIGINT, 60), (signal.SIGQUIT, 10)]
    return processes.stop(folder / "pid", steps[1:] if immediate else steps)


def pid(folder: Path) -> int | None:
    process = processes.find(folder / "pid")
    return process.pid if process else None


def exists(folder: Path) -> bool:
    return (folder / "port").exists()


def url(folder: Path) -> str:
    password, port = ((folder / name).read_text() for name in ("password", "port"))
    return f"postgresql://{NAME}:{password}@{ports.LOOPBACK}:{port}/{NAME}?sslmode=disable"


def has_url(folder: Path, other: str) -> bool:
    """Whether `other` is this database's URL, perhaps from before its port moved."""
    port = re.compile(r":[0-9]+/")
    return exists(folder) and port.sub("/", other) == port.sub("/", url(folder))


@contextmanager
def _reach(data: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The path by which the server's account reaches `data`, and its `subprocess` options."""
    account = postgres_programs.account()
    options = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}, **account}
    if not account or sys.platform != "linux":
        yield str(data), options
        return
    # Started by root, the account may be unable to enter the folders above, such as root's home.
    # An inherited descriptor opens this one folder to it and loosens nothing else.
    descriptor = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fchown(descriptor, account["user"], account["group"])
        yield f"/proc/self/fd/{descriptor}", {**options, "pass_fds": [descriptor]}
    finally:
        os.close(descriptor)


def _create(folder: Path) -> None:
    programs = postgres_programs.find()
    password = secrets.token_urlsafe(32)
    write_private(folder / "password", password)
    # Made aside and then renamed, so that an interrupted start leaves no half-made database.
    draft = folder / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    with _reach(private_folder(draft)) as (path, options):
        layout = ["--encoding=UTF8", "--locale=C", "--auth=reject", f"--username={NAME}"]
        _run([programs / "initdb", "-D", path, *layout], "", options)
        _run(
            [programs / "postgres", "--single", "-D", path, "-c", "exit_on_error=on", "postgres"],
            f"ALTER ROLE {NAME} PASSWORD '{password}'\nCREATE DATABASE {NAME}\n",
            options,
        )
    (draft / "pg_hba.conf").write_text(f"host all all {ports.LOOPBACK}/32 scram-sha-256\n")
    draft.rename(folder / "data")


def _run(argv: list[str | Path], script: str, options: dict[str, Any]) -> None:
    done = subprocess.run(argv, input=script, capture_output=True, text=True, **options)
    if done.returncode:
        cause = done.stderr.partition("STATEMENT:")[0].strip()  # The statement has the password.
        raise StackError(f"PostgreSQL could not create its data folder:\n{cause}")


def _launch(folder: Path, settings: Mapping[str, str]) -> None:
    data, port_file = folder / "data", folder / "port"
    programs = postgres_programs.find(int((data / "PG_VERSION").read_text()))
    if not port_file.exists() or ports.why_unusable(ports.LOOPBACK, int(port_file.read_text())):
        write_private(port_file, str(ports.free_port()))
    # Our server is not running, but PostgreSQL would believe this file if its pid were reused.
    # Should any process still use the data, its shared memory makes the new server refuse.
    (data / "postmaster.pid").unlink(missing_ok=True)
    flags = [f"--{name}={value}" for name, value in settings.items()]
    with _reach(data) as (path, options):
        argv = [str(programs / "postgres"), "-D", path, "-p", port_file.read_text(), *flags]
        processes.spawn(argv, pid_file=folder / "pid", log=folder / "log", **options)


def _becomes_ready(folder: Path) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while pid(folder) and time.monotonic() < deadline:
        with suppress(FileNotFoundError, IndexError):
            # The eighth line is the status that pg_ctl waits on.
            if (folder / "data/postmaster.pid").read_text().splitlines()[7].strip() == "ready":
                return True
        time.sleep(processes.POLL_SECONDS)
    return False
