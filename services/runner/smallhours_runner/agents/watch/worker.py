"""Parses and compares in child processes, so that no page can stall or exhaust the runner.

A child that passes its limit of CPU time or memory dies, that one page is unreadable, and the next
job starts a new child. A child ends when its input closes, so it never outlives the runner.
"""

import asyncio
import atexit
import contextlib
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar, cast

from .page import Unreadable

CPU_SECONDS = 30
MEMORY_BYTES = 1 << 30
WORKERS = 2

P = ParamSpec("P")
T = TypeVar("T")

_threads = ThreadPoolExecutor(WORKERS, thread_name_prefix="watch")
_children: dict[int, subprocess.Popen[bytes]] = {}


async def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a pure, module-level function in a child."""
    job = (function, args, kwargs)
    return cast(T, await asyncio.get_running_loop().run_in_executor(_threads, _ask, job))


def _ask(job: object) -> Any:
    thread = threading.get_ident()
    if thread in _children and _children[thread].poll() is not None:
        _dismiss(thread)
    if thread not in _children:
        command = [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"]
        _children[thread] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
    child = _children[thread]
    assert child.stdin and child.stdout
    try:
        pickle.dump(job, child.stdin)
        child.stdin.flush()
        result, error = pickle.load(child.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        _dismiss(thread)
        raise Unreadable("it takes too much time or memory to read") from None
    if error:
        raise error
    return result


def _dismiss(thread: int) -> None:
    with contextlib.suppress(BrokenPipeError), _children.pop(thread) as child:
        child.kill()


@atexit.register
def _dismiss_all() -> None:
    for thread in list(_children):
        _dismiss(thread)


def serve() -> None:
    """The child's loop."""
    with contextlib.suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        # Unhandled, this signal ends the process even inside the parser's C code.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        reply: tuple[object, Exception | None]
        try:
            reply = function(*args, **kwargs), None
        except MemoryError:
            return
        except Exception as error:
            reply = None, error
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
