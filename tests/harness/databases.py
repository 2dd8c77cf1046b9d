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
