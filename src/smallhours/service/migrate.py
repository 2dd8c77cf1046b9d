"""Applies SQL files to a service's schema, in name order, each once.

One transaction holds the lock and applies them, so replicas can start together, also behind a
pooler, and a failure leaves nothing half done. A service runs on a newer schema than its own,
unless one of the newer files has the line `-- breaks older releases`.

Live queries queue behind a migration that waits for a table, so it waits only briefly, and retries.
"""

import asyncio
from pathlib import Path

import asyncpg
import structlog

from smallhours.service.db import Database

SHARED = Path(__file__).parent / "migrations"
BREAKING = "-- breaks older releases"
HOUR = 3600
_LOCK_WAIT, _RETRY_SECONDS = "500ms", 3

log = structlog.get_logger()


class SchemaTooNew(Exception):
    pass


def _files(folder: Path, prefix: str = "") -> dict[str, Path]:
    return {prefix + path.stem: path for path in sorted(folder.glob("*.sql"))}


async def migrate(db: Database, folder: Path) -> None:
    while True:
        try:
            return await _apply(db, folder)
        except asyncpg.LockNotAvailableError:
            log.warning("a migration is waiting for a table that a dump or a long query holds")
        await asyncio.sleep(_RETRY_SECONDS)


async def _apply(db: Database, folder: Path) -> None:
    files = _files(SHARED, "shared/") | _files(folder)
    table = f"{db.schema}.migrations"
    async with db.transaction() as conn:
        await conn.execute("SELECT pg_advisory_xact_lock(hashtext($1))", table, timeout=HOUR)
        await conn.execute(f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'")
        # IF NOT EXISTS would need the right to create, which a role may lack once all is set up.
        if not await conn.fetchval("SELECT to_regnamespace($1) IS NOT NULL", db.schema):
            await conn.execute(f"CREATE SCHEMA {db.schema}")
        if not await conn.fetchval("SELECT to_regclass($1) IS NOT NULL", table):
            await conn.execute(
                f"CREATE TABLE {table} (name text PRIMARY KEY, breaking boolean NOT NULL,"
                " apply_time timestamptz NOT NULL DEFAULT now())"
            )
        applied = {
            row[0]: row[1] for row in await conn.fetch(f"SELECT name, breaking FROM {table}")
        }
        if blocking := [name for name, breaks in applied.items() if breaks and name not in files]:
            raise SchemaTooNew(
                f"The {db.schema} schema has the migration {blocking[0]}, which this older release"
                " cannot run on. Run the release that applied it, or restore a backup."
            )
        for name, path in files.items():
            if name not in applied:
                sql = path.read_text(encoding="utf-8").replace("{schema}", db.schema)
                await conn.execute(sql, timeout=HOUR)
                breaking = BREAKING in sql.splitlines()
                await conn.execute(f"INSERT INTO {table} VALUES ($1, $2)", name, breaking)
                log.info("migration applied", migration=name)
