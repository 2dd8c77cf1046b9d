import asyncio
import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from smallhours.service import db
from smallhours.stack import postgres_programs
from smallhours.stack.ports import free_port
from tests.harness import Cluster, until
from tests.harness.api import SERVICES
from tests.harness.databases import scratch_database
from tests.service.firing import assert_a_schedule_fires, reaches_the_others


async def schemas(url):
    conn = await asyncpg.connect(url, statement_cache_size=0)
    try:
        query = "SELECT array_agg(nspname) FROM pg_namespace WHERE nspname = ANY ($1)"
        return await conn.fetchval(query, SERVICES)
    finally:
        await conn.close()


@contextlib.contextmanager
def pgbouncer(direct_url):
    """In transaction mode, taking its sessions in turn so that none is relied on."""
    url, port = urlsplit(direct_url), free_port()
    # PgBouncer refuses root, and another account cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        if account := postgres_programs.account():
            shutil.chown(folder, account["user"])
        Path(folder, "users").write_text(f'"{url.username}" "{url.password}"\n')
        Path(folder, "config").write_text(
            f"[databases]\n* = host={url.hostname} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 4\nmin_pool_size = 4\nserver_round_robin = 1\n"
        )
        with subprocess.Popen(["pgbouncer", "-q", "config"], cwd=folder, **account) as process:
            try:
                yield direct_url.replace(f":{url.port}/", f":{port}/")
            finally:
                process.kill()


@pytest.fixture
async def pooled_url(server_url):
    if not shutil.which("pgbouncer"):
        pytest.skip("pgbouncer is not installed")
    async with scratch_database(server_url) as direct_url:
        with pgbouncer(direct_url) as url:
            yield url


async def test_services_migrate_and_fire_behind_pgbouncer_in_transaction_mode(pooled_url, tmp_path):
    cluster = Cluster(pooled_url, tmp_path)
    cluster.env["SMALLHOURS_DATABASE_POOLER"] = "on"
    async with cluster:
        await cluster.start()
        await asyncio.gather(*(assert_a_schedule_fires(cluster.api(f"user-{n}")) for n in range(8)))


async def test_a_busy_pgbouncer_is_not_taken_for_a_failover(pooled_url, tmp_path, monkeypatch):
    monkeypatch.setattr(db, "_SILENCE", 0.2)
    cluster = Cluster(pooled_url, tmp_path)
    cluster.env["SMALLHOURS_DATABASE_POOLER"] = "on"
    async with cluster:
        pool = (await cluster.start("grants")).service.db.pool
        # As many as PgBouncer has sessions, for longer than a check takes to come round and fail.
        slow = (pool.fetchval("SELECT true FROM pg_sleep(4)") for _ in range(4))
        assert all(await asyncio.gather(*slow))


async def test_services_start_in_any_order_each_on_its_own_database(server_url, tmp_path):
    async with contextlib.AsyncExitStack() as exits:
        urls = {
            name: await exits.enter_async_context(scratch_database(server_url))
            for name in ("scheduler", "runner", "grants")
        }
        cluster = await exits.enter_async_context(Cluster(urls["grants"], tmp_path))
        for name, url in urls.items():
            replica = await cluster.start(name, SMALLHOURS_DATABASE_URL=url)
            assert await replica.is_healthy()
        await until(lambda: reaches_the_others(cluster.api()))
        await assert_a_schedule_fires(cluster.api())
        assert [await schemas(url) for url in urls.values()] == [[name] for name in urls]
