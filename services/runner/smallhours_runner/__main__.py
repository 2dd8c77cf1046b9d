"""`python -m smallhours_runner serve | migrate`."""

import argparse
import asyncio
import os

from smallhours.service import lifecycle
from smallhours_runner.app import MIGRATIONS, build

NAME = "runner"


async def _run(command: str) -> None:
    if command == "serve":
        await lifecycle.until_signal(lifecycle.running(NAME, os.environ, MIGRATIONS, build))
    else:
        async with lifecycle.running(NAME, os.environ, MIGRATIONS):
            pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m smallhours_runner")
    parser.add_argument("command", choices=["serve", "migrate"])
    # Not uvloop, which drops the end of a large TLS reply if the server closes straight after it.
    lifecycle.run_process(NAME, os.environ, _run(parser.parse_args().command), asyncio.run)
