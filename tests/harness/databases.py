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


async def rows_read(conn, schema):
    """The connection's count of rows and index entries. Compare two within one transaction."""
    return await conn.fetchval(
        """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
           WHERE relnamespace = $1::text::regnamespace""",
        schema,
    )


@contextlib.asynccontextmanager
async def reading_at_most(pool, schema, rows, plans):
    """A connection that plans as a service's does, and must not read more of the schema."""
    async with pool.acquire() as conn, conn.transaction():
        await conn.execute(
            f"SET LOCAL plan_cache_mode = force_{plans}_plan; SET LOCAL enable_seqscan = off"
        )
        before = await rows_read(conn, schema)
        yield conn
        read = await rows_read(conn, schema) - before
    assert read <= rows, f"{read} rows of {schema} were read"
