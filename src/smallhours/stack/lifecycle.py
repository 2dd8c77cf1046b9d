"""`up` and `down`. Both hold the home's lock, so any number of them can be run at once."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import asyncpg
import psutil

from smallhours.stack import environment, first_use, ports, postgres, processes, rotation, services
from smallhours.stack.errors import StackError
from smallhours.stack.files import locked, private_folder
from smallhours.stack.home import (
    CLIENT_SETTINGS,
    DATABASE_URL,
    DEFAULT_ADDRESSES,
    DEFAULT_USER,
    SERVICES,
    USER,
    Home,
    address_setting,
)

# Where the stack is. A later `up` that forgot these would start beside it, on an empty database.
REMEMBERED = (*DEFAULT_ADDRESSES, DATABASE_URL)


def up(home: Home, environ: Mapping[str, str], *, replace_secrets: bool = False) -> list[str]:
    """Start whatever is not running and wait until it is healthy. Returns things worth saying."""
    for folder in (home.path, home.path / "run", home.path / "logs"):
        private_folder(folder)
    with locked(home.path / "lock"):
        running = {name: found for name in SERVICES if (found := services.find(home, name))}
        before = home.stored()
        stored = _remember(home, environ)
        _check_places(stored, before, set(running))
        starting = set(SERVICES) - set(running)
        secrets = rotation.given(environ, starting)
        if replace_secrets:
            rotation.require_holders_stopped(environ, running)
        else:
            rotation.require_continuity(home, secrets)
        was_down = not running and postgres.pid(home.postgres) is None
        home.store(stored)
        try:
            _start_database(home)
            replaced = rotation.keep(home, secrets)
            settings = _start(home, {k: v for k, v in environ.items() if k not in REMEMBERED})
        except BaseException:
            # Leave things as they were found, but keep any new secrets: data may depend on them.
            for name in starting:
                services.stop(home, name)
            if was_down:
                postgres.stop(home.postgres)
            kept = {k: v for k, v in home.stored().items() if k not in REMEMBERED}
            home.store(before | kept)
            raise
        first_use.ensure_admin_key(home, settings)
        stale = {name: _not_applied(name, found, environ) for name, found in running.items()}
        notes = [
            f"The {name} service was already running, and has not been given the new "
            f"{', '.join(changed)}. Run `down`, then `up`."
            for name, changed in stale.items()
            if changed
        ]
        if replaced:
            notes.append(
                f"The stack keeps the new {', '.join(replaced)}. "
                f"Earlier values are in {home.retired_file}."
            )
        if settings.get("SMALLHOURS_MODEL") and "SMALLHOURS_MODEL" not in stale.get("runner", ()):
            notes.append(first_use.ensure_assistant(home, settings))
        elif not settings.get("SMALLHOURS_MODEL"):
            with first_use.connect(home, settings) as client:
                if first_use.lost_its_model(home, client):
                    notes.append(f"{first_use.NO_MODEL}\n{first_use.MEND_MODEL}")
        return notes


def up_database(home: Home, environ: Mapping[str, str]) -> None:
    """Start the private PostgreSQL alone. A restore relies on no service running beside it."""
    with locked(private_folder(home.path) / "lock"):
        if DATABASE_URL in _remember(home, environ):
            raise StackError(
                f"The stack's database is yours, from {DATABASE_URL}. "
                f"For a private one, set {DATABASE_URL} to nothing."
            )
        if running := [name for name in SERVICES if services.find(home, name)]:
            raise StackError(f"Still running: {', '.join(running)}. Run `down` first.")
        postgres.start(home.postgres)
        home.store({k: v for k, v in home.stored().items() if k != DATABASE_URL})


def down(home: Home) -> list[str]:
    """Stop what `up` started, and nothing else. Returns the names of what was running."""
    if not home.path.exists():
        return []
    with locked(home.path / "lock"):
        # The runner goes first: the turns that it lets finish may still call the other two.
        stopped = [name for name in ("runner", "scheduler", "grants") if services.stop(home, name)]
        return [*stopped, "PostgreSQL"] if postgres.stop(home.postgres) else stopped


def _remember(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    """What to store. Setting an address or the database to nothing goes back to the default."""
    given = {name: environ[name].strip() for name in REMEMBERED if name in environ}
    if postgres.has_url(home.postgres, given.get(DATABASE_URL, "")):
        # Exported for psql. Taken for somebody else's database, it would never be started again.
        given[DATABASE_URL] = ""
    kept = {name: value for name, value in {**home.stored(), **given}.items() if value}
    user = environ.get(USER) or DEFAULT_USER
    return DEFAULT_ADDRESSES | {USER: user} | kept


def _check_places(stored: Mapping[str, str], before: Mapping[str, str], running: set[str]) -> None:
    moved = [name for name in REMEMBERED if stored.get(name) != before.get(name)]
    if running and moved:
        raise StackError(
            f"The stack is running with another {', '.join(moved)}. Run `down` first, or unset it."
        )
    if len({stored[name] for name in DEFAULT_ADDRESSES}) < len(DEFAULT_ADDRESSES):
        raise StackError(f"{', '.join(DEFAULT_ADDRESSES)} must be three different addresses.")
    taken = []
    for name in (address_setting(service) for service in SERVICES if service not in running):
        try:
            ports.require_free(name, stored[name])
        except StackError as error:
            taken.append(str(error))
    if taken:
        raise StackError("\n".join(taken))


def _start_database(home: Home) -> None:
    if url := home.stored().get(DATABASE_URL):
        asyncio.run(_check_database(url))
    else:
        postgres.start(home.postgres)


def _start(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    settings = services.settings(home, environ)
    log_starts = {name: processes.log_size(home.log(name)) for name in SERVICES}
    for name in SERVICES:
        if services.find(home, name) is None:
            services.start(home, name, settings)
    services.wait_until_healthy(home, log_starts)
    return settings


async def _check_database(url: str) -> None:
    """The services would wait for their database for ever. A person would rather be told."""
    try:
        connection = await asyncpg.connect(url, timeout=10)
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        # A parser's complaint can quote the part of the URL that holds the password.
        cause = "it is not a postgresql:// URL" if isinstance(error, ValueError) else error
        raise StackError(
            f"The database at {DATABASE_URL} cannot be reached: {str(cause) or 'no answer'}. "
            f"For a private one, set {DATABASE_URL} to nothing."
        ) from None
    await connection.close()


def _not_applied(service: str, process: psutil.Process, environ: Mapping[str, str]) -> list[str]:
    """The settings in `environ` that a service which was already running does not have."""
    not_passed_on = {*CLIENT_SETTINGS, *REMEMBERED, "SMALLHOURS_HOME", *services.SET_BY_UP}
    with suppress(psutil.Error):
        has = process.environ()
        return [
            name
            for name, value in environment.for_service(service, environ).items()
            if environment.is_setting(name) and name not in not_passed_on and has.get(name) != value
        ]
    return []
