"""`smallhours demo`: a stack of its own on free ports, a tour of it, and nothing left behind."""

import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from smallhours import errors
from smallhours.stack import environment, first_use, lifecycle, ports
from smallhours.stack.demo.scenes import Tour, say
from smallhours.stack.demo.tap import tapped
from smallhours.stack.errors import StackError
from smallhours.stack.home import DEFAULT_ADDRESSES, SERVICES, Home, address_setting


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    settings = _settings()
    runner, grants = (settings[address_setting(name)] for name in ("runner", "grants"))
    with ExitStack() as cleanup:
        home = Home(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="smallhours-"))))
        tap, settings["SERVER_INTERNAL_URL"] = cleanup.enter_context(tapped(runner, grants))
        cleanup.callback(lifecycle.down, home)
        say("Starting a throwaway PostgreSQL, scheduler, runner and grants service.")
        lifecycle.up(home, settings)
        client = cleanup.enter_context(first_use.connect(home, settings))
        tour = Tour(client)
        try:
            tour.reminder(tap)
            tour.competitor_watch()
            if model := settings.get("SMALLHOURS_MODEL"):
                tour.model_run(model)
            else:
                say("\nSet SMALLHOURS_MODEL to also see a model run and what it is charged.")
        except (StackError, errors.Error) as failure:
            # The logs are about to be deleted with the rest.
            logged = [line for name in SERVICES for line in _errors(home.log(name))]
            raise StackError("\n".join([str(failure), *logged])) from failure
    say("\nThe demo's stack is stopped and deleted. `smallhours up` starts one that stays.")


def _errors(log: Path) -> list[str]:
    lines = log.read_text(errors="replace").splitlines()
    return [line for line in lines if '"level": "error"' in line][-3:]


def _settings() -> dict[str, str]:
    """Of the user's settings, only the model: the demo must never reach a real deployment."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not environment.is_setting(name) or environment.is_for_the_model(name)
    }
    return inherited | {
        **{name: f"{ports.LOOPBACK}:{ports.free_port()}" for name in DEFAULT_ADDRESSES},
        "SMALLHOURS_FETCH_ALLOW": ports.LOOPBACK,  # The sample site.
        "SMALLHOURS_DRAIN_TIME": "1s",
    }
