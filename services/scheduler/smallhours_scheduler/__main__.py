"""`python -m smallhours_scheduler serve | sweep [--once] | migrate`."""

import argparse
import os
import sys

import grpc

from smallhours.service import lifecycle
from smallhours.service.loops import describe
from smallhours_scheduler import app

_STILL_OWED = "What is owed is kept for the next sweep."


async def _run(command: str, once: bool) -> str:
    """Gives what went wrong, if anything."""
    if command == "migrate":
        async with lifecycle.running(app.NAME, os.environ, app.MIGRATIONS):
            return ""
    if not once:
        build = app.build if command == "serve" else app.build_sweep
        await lifecycle.until_signal(lifecycle.running(app.NAME, os.environ, app.MIGRATIONS, build))
        return ""
    try:
        failed = await app.sweep_once(os.environ)
    except grpc.aio.AioRpcError as error:
        answer = describe(error).rstrip(".")
        return f"the runner or the grants service answered {answer}. {_STILL_OWED}"
    return f"{failed} handoffs did not get through. {_STILL_OWED}" if failed else ""


def main() -> None:
    parser = argparse.ArgumentParser("python -m smallhours_scheduler")
    parser.add_argument("command", choices=["serve", "sweep", "migrate"])
    parser.add_argument("--once", action="store_true", help="sweep what is due, and exit")
    arguments = parser.parse_args()
    problem = ""

    async def run() -> None:
        nonlocal problem
        problem = await _run(arguments.command, arguments.command == "sweep" and arguments.once)

    lifecycle.run_process(app.NAME, os.environ, run())
    if problem:
        sys.exit(f"smallhours sweep: {problem}")


if __name__ == "__main__":
    main()
