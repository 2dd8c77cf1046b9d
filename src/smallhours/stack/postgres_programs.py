"""Finding PostgreSQL's programs: the installed ones, else conda-forge's."""

import asyncio
import importlib.util
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from smallhours.stack.errors import StackError
from smallhours.stack.files import locked

OLDEST = 15
DOWNLOADED = 17
# Debian, Red Hat, Homebrew and Postgres.app keep the server off PATH.
USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def account() -> dict[str, Any]:
    """`subprocess` options that run PostgreSQL as somebody it accepts: it refuses root."""
    if os.geteuid() != 0:
        return {}
    try:
        entry = pwd.getpwnam("postgres")
    except KeyError:
        entry = pwd.getpwnam("nobody")
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}


def find(major: int | None = None) -> Path:
    """The folder that holds `postgres` and `initdb`. Existing data asks for its own `major`."""
    wanted = f"PostgreSQL {major}" if major else f"PostgreSQL {OLDEST} or newer"
    choice = os.environ.get("SMALLHOURS_POSTGRES_BIN")
    if choice and choice != "download":
        if not _suits(folder := Path(choice).absolute(), major):
            raise StackError(f"SMALLHOURS_POSTGRES_BIN: {choice} has no {wanted} that can be run.")
        return folder
    for folder in () if choice else _installed():
        if _suits(folder, major):
            return folder
    return _download(major or DOWNLOADED, wanted)


def _installed() -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    for pattern in USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _suits(folder: Path, major: int | None) -> bool:
    try:
        said = subprocess.check_output(
            [folder / "postgres", "--version"], text=True, cwd="/", **account()
        )
    except (OSError, subprocess.CalledProcessError):
        return False
    found = re.search(r"\(PostgreSQL\) (\d+)", said)
    if not found or not (folder / "initdb").exists():
        return False
    return int(found[1]) == major if major else int(found[1]) >= OLDEST


def _cache() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/smallhours")  # The server's account cannot enter root's home.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smallhours"


def _download(major: int, wanted: str) -> Path:
    """Install once for each user, in a place of its own: a conda install cannot be moved."""
    prefix = _cache() / f"postgresql-{major}"
    complete = prefix / "complete"
    if complete.exists():
        return prefix / "bin"
    otherwise = (
        f"Install it with `apt install postgresql` or `brew install postgresql@{major}`. "
        "`up` can also use a database that you have, at SMALLHOURS_DATABASE_URL."
    )
    if importlib.util.find_spec("rattler") is None:
        raise StackError(
            f"{wanted} was not found. {otherwise}\nOr let Smallhours download it, with the "
            "`postgres` extra: `pip install py-rattler`, or give uvx `--with py-rattler`."
        )
    mask = os.umask(0o022)  # The server's account must be able to read the programs.
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(prefix.with_suffix(".lock")):
            if not complete.exists():
                print(f"Downloading PostgreSQL {major} into {prefix}, once.", file=sys.stderr)
                asyncio.run(install_from_conda_forge([f"postgresql {major}.*"], prefix))
                complete.touch()
    except Exception as error:  # py-rattler's errors share no base class.
        raise StackError(f"PostgreSQL could not be downloaded: {error}\n{otherwise}") from error
    finally:
        os.umask(mask)
    return prefix / "bin"


async def install_from_conda_forge(packages: list[str], prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)
