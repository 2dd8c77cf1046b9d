"""Commands for the stack on this machine, and for running one service anywhere."""

import json
import os
import shlex
from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from smallhours.stack import postgres, processes, services, welcome
from smallhours.stack.errors import StackError
from smallhours.stack.home import API_KEY, DATABASE_URL, SERVICES, Home, address_setting

# These commands start programs while gRPC is in use, and its fork handlers would log each time.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

Service = Literal["scheduler", "runner", "grants"]


def up(*, database_only: bool = False, replace_secrets: bool = False) -> None:
    """Start whatever is not running: PostgreSQL and the three services, on loopback.

    Parameters
    ----------
    database_only
        Start only the private PostgreSQL, as a restore needs. No service may be running.
    replace_secrets
        Take the environment's secrets even if they drop the ones in use, as after a leak.
    """
    from smallhours.stack import lifecycle

    home = Home.find()
    if database_only:
        lifecycle.up_database(home, os.environ)
        print("PostgreSQL is up, and no service is. `smallhours env --database-url` gives its URL.")
        return
    notes = lifecycle.up(home, os.environ, replace_secrets=replace_secrets)
    print("Smallhours is up.\n")
    _print_states(home, services.states(home))
    for note in notes:
        print(f"\n{note}")
    print(f"\n{welcome.first_calls(home, os.environ)}")


def down() -> None:
    """Stop what `up` started, and keep the data."""
    from smallhours.stack import lifecycle

    home = Home.find()
    stopped = lifecycle.down(home)
    if stopped:
        print(f"Stopped {', '.join(stopped)}. The data is kept.")
    else:
        print(f"Nothing that `up` started in {home.path} is running.")
    for name in SERVICES:
        if process := services.find(home, name):
            print(f"The {name} service that `serve` started (pid {process.pid}) was left running.")


def status(*, as_json: Annotated[bool, Parameter(name="--json", negative=())] = False) -> None:
    """Say which services are running and healthy. Exits with 1 unless all are.

    Parameters
    ----------
    as_json
        Print JSON, and exit with 0 whatever it says.
    """
    home = Home.find()
    states = services.states(home)
    if as_json:
        print(json.dumps({"services": {name: asdict(state) for name, state in states.items()}}))
        return
    _print_states(home, states)
    if not all(state.healthy for state in states.values()):
        raise SystemExit(1)


def env(*, database_url: bool = False) -> None:
    """Print the stack's addresses, admin key and user as NAME=value lines.

    Parameters
    ----------
    database_url
        Print only the URL of the stack's database, with its password.
    """
    home = Home.find()
    own = services.settings(home, {}) if database_url else home.own_client_settings()
    if (DATABASE_URL if database_url else API_KEY) not in own:
        raise StackError(f"No stack has been started in {home.path}. Run `smallhours up`.")
    if database_url:
        print(own[DATABASE_URL])
        return
    for name, value in own.items():
        print(f"{name}={shlex.quote(value)}")


def demo() -> None:
    """Watch schedules fire on a throwaway stack. It needs no account and no model."""
    from smallhours.stack import demo

    demo.main()


def serve(service: Service, /) -> None:
    """Run one service in the foreground. The local stack fills in settings that are not set.

    Parameters
    ----------
    service
        Which one.
    """
    home = Home.find()
    settings = services.settings(home, os.environ)
    place = settings.get("SMALLHOURS_LISTEN") or services.address(service, settings)
    if place == home.stored().get(address_setting(service)) and not services.find(home, service):
        processes.record(home.pid_file(service, by_hand=True), os.getpid())
    services.become(service, "serve", settings=settings)


def sweep(*, once: Annotated[bool, Parameter(negative=())] = False) -> None:
    """Fire what is due, without serving the API.

    Parameters
    ----------
    once
        Exit when every due handoff has been tried.
    """
    flags = ["--once"] if once else []
    services.become("scheduler", "sweep", *flags, settings=_with_database(Home.find()))


def migrate(*service: Service) -> None:
    """Bring the services' schemas up to date. Each service also does so when it starts.

    Parameters
    ----------
    service
        Whose schema this database holds. Repeat it for several, or omit it for all three.
    """
    settings = _with_database(Home.find())
    for name in service or SERVICES:
        services.run(name, "migrate", settings)
        print(f"The {name} schema is up to date.")


def _with_database(home: Home) -> dict[str, str]:
    private = DATABASE_URL not in os.environ and DATABASE_URL not in home.stored()
    if private and postgres.exists(home.postgres) and postgres.pid(home.postgres) is None:
        raise StackError(
            f"The stack's PostgreSQL is not running. Run `smallhours up`, or set {DATABASE_URL}."
        )
    return services.settings(home, os.environ)


def _print_states(home: Home, states: dict[str, services.State]) -> None:
    stored = home.stored()
    for name, state in states.items():
        health = "healthy" if state.healthy else "not healthy"
        said = f"{health}, pid {state.pid}" if state.pid else "not running"
        print(f"  {name:<10} {services.address(name, stored):<21} {said}")
    if DATABASE_URL in stored:
        print(f"  {'database':<10} yours, from {DATABASE_URL}")
    else:
        pid = postgres.pid(home.postgres)
        print(
            f"  {'database':<10} {'private':<21} {f'running, pid {pid}' if pid else 'not running'}"
        )
    print(f"  {'home':<10} {home.path} (logs are in logs/)")
