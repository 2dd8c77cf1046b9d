import contextlib
import importlib.resources
import uuid
from urllib.parse import urlsplit

import asyncpg

from smallhours.service import lifecycle
from tests.harness.api import SERVICES


async def _execute(url, statement):
    conn = await asyncpg.connect(url)
    try:
        await conn.execute(statement)
    finally:
        await conn.close()


@contextlib.asynccontextmanager
async def scratch_database(server_url, template_url=None):
    """The URL of a new database, empty or cloned, which is dropped afterwards."""
    name = f"scratch_{uuid.uuid4().hex}"
    template = urlsplit(template_url).path[1:] if template_url else "template0"
    await _execute(server_url, f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        await _execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


async def migrate_all(url):
    for name in SERVICES:
        migrations = importlib.resources.files(f"smallhours_{name}") / "migrations"
        async with lifecycle.running(name, {"SMALLHOURS_DATABASE_URL": url}, migrations):
            pass


@contextlib.asynccontextmanager
async def reading_at_most(pool, table, rows, plans):
    """A connection that plans as a service's does, and must not read more of the table."""
    so_far = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
                WHERE relid = $1::text::regclass"""
    async with pool.acquire() as conn, conn.transaction():
        await conn.execute(
            f"SET LOCAL plan_cache_mode = force_{plans}_plan; SET LOCAL enable_seqscan = off"
        )
        before = await conn.fetchval(so_far, table)
        yield conn
        read = await conn.fetchval(so_far, table) - before
    assert read <= rows, f"{read} rows of {table} were read"
