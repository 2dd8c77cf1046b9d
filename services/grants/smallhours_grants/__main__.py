"""`python -m smallhours_grants serve | migrate | admin-key`."""

import argparse
import os

from smallhours.service import lifecycle
from smallhours_grants.app import MIGRATIONS, admin_key, build

NAME = "grants"


async def _run(command: str) -> None:
    if command == "serve":
        await lifecycle.until_signal(lifecycle.running(NAME, os.environ, MIGRATIONS, build))
        return
    async with lifecycle.running(NAME, os.environ, MIGRATIONS) as service:
        if command == "admin-key":
            print(await admin_key(service.db))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m smallhours_grants")
    parser.add_argument("command", choices=["serve", "migrate", "admin-key"])
    lifecycle.run_process(NAME, os.environ, _run(parser.parse_args().command))
