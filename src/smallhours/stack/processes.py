"""Background processes that outlive the command that started them.

A pid file holds the pid and the moment the process began. Pids are reused, so a process that began
at another moment is a stranger: it is never reported as running and never signalled.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from smallhours.stack.files import private_opener, write_private

POLL_SECONDS = 0.02

# Kept so that a long-lived parent, such as the demo, reaps what it started.
_children: list[subprocess.Popen[bytes]] = []


def _identity(process: psutil.Process) -> str:
    began = process.create_time()
    if sys.platform == "linux":
        # Linux counts from boot, and its idea of the boot time moves when the clock is set.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{process.pid} {began - psutil.boot_time():.2f} {boot}\n"
    return f"{process.pid} {began:.2f}\n"


def record(pid_file: Path, pid: int) -> None:
    write_private(pid_file, _identity(psutil.Process(pid)))


def find(pid_file: Path) -> psutil.Process | None:
    """The process that the file was written for, if it is still alive."""
    _children[:] = [child for child in _children if child.poll() is None]
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        recorded = pid_file.read_text()
        process = psutil.Process(int(recorded.partition(" ")[0]))
        if _identity(process) == recorded and not _has_ended(process):
            return process
    return None


def _has_ended(process: psutil.Process) -> bool:
    # The main thread turns zombie first; the ports stay open until the last thread has gone.
    return process.status() == psutil.STATUS_ZOMBIE and (
        sys.platform != "linux" or process.num_threads() <= 1
    )


def spawn(argv: Sequence[str], *, pid_file: Path, log: Path, **options: Any) -> None:
    """Start `argv` in a session of its own, so that closing the terminal does not stop it."""
    with open(log, "ab", opener=private_opener) as output:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        record(pid_file, child.pid)
    except BaseException:
        child.kill()  # Unrecorded, nothing could ever stop it.
        raise
    finally:
        _children.append(child)


def stop(pid_file: Path, steps: Iterable[tuple[signal.Signals, float]]) -> bool:
    """Send each signal in turn and wait its seconds, then kill. Says whether anything ran."""
    was_running = find(pid_file) is not None
    for number, seconds in (*steps, (signal.SIGKILL, 10)):
        if process := find(pid_file):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        deadline = time.monotonic() + seconds
        while find(pid_file) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    if find(pid_file) is None:
        pid_file.unlink(missing_ok=True)
    return was_running


def log_size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def last_words(log: Path, since: int) -> str:
    """The end of what was logged after byte `since`, indented for an error message."""
    if not log.exists():
        return "  (it was started by `serve`, and logs there)"
    with log.open("rb") as file:
        file.seek(max(since, log_size(log) - 4000))
        lines = file.read().decode(errors="replace").splitlines()
    return "\n".join(f"  {line}" for line in [*lines[-8:], f"(from {log})"])
