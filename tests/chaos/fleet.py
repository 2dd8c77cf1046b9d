"""PostgreSQL and two processes of each service. Every connection among them crosses a link."""

import asyncio
import contextlib
from urllib.parse import urlsplit

from smallhours.stack import postgres
from smallhours.stack.ports import free_port
from tests.chaos.links import Link
from tests.harness import Cluster
from tests.harness.api import SERVICES
from tests.harness.databases import migrate_all

LEASE = 8
SETTINGS = {
    "SMALLHOURS_MIN_INTERVAL": "1s",
    "SMALLHOURS_MAX_ENABLED_PER_USER": "200",
    "SMALLHOURS_RUN_LEASE": f"{LEASE}s",
    # Fewer than a user has due at once, so that runs also go through the queue.
    "SMALLHOURS_MAX_RUNS_PER_USER": "12",
}
NODES = [f"{service}-{number}" for service in SERVICES for number in (1, 2)]


def service_of(node):
    return node.partition("-")[0]


class Node:
    """One replica's place, which outlasts the processes that fill it."""

    def __init__(self, name, cluster, seed):
        self.service, self._cluster = service_of(name), cluster
        port, url = free_port(), urlsplit(cluster.env["SMALLHOURS_DATABASE_URL"])
        self.links = {
            "callers": Link(port, f"{seed} {name} callers"),
            "database": Link(url.port, f"{seed} {name} database"),
        }
        netloc = f"{url.netloc.rpartition(':')[0]}:{self.links['database'].port}"
        self._env = {
            "SMALLHOURS_LISTEN": f"127.0.0.1:{port}",
            "SMALLHOURS_DATABASE_URL": url._replace(netloc=netloc).geturl(),
            # So that the model knows which runner is calling.
            "OPENAI_API_KEY": name,
        }

    async def start(self):
        self.replica = await self._cluster.spawn(self.service, **self._env)


class Fleet:
    def __init__(self, folder, cluster, nodes):
        self.cluster, self.nodes = cluster, nodes
        self.database_url = cluster.env["SMALLHOURS_DATABASE_URL"]
        self._folder = folder

    async def crash_database(self):
        await asyncio.to_thread(postgres.stop, self._folder / "postgres", immediate=True)

    async def start_database(self):
        assert await _start_postgres(self._folder) == self.database_url, "its port was taken"


async def _start_postgres(folder):
    return await asyncio.to_thread(postgres.start, folder / "postgres", settings={"fsync": "on"})


@contextlib.asynccontextmanager
async def running(folder, seed, env):
    async with contextlib.AsyncExitStack() as exits:
        exits.callback(postgres.stop, folder / "postgres", immediate=True)
        url = await _start_postgres(folder)
        await migrate_all(url)
        cluster = await exits.enter_async_context(Cluster(url, folder))
        nodes = {name: Node(name, cluster, seed) for name in NODES}
        cluster.env |= SETTINGS | env
        for service in SERVICES:
            ports = [n.links["callers"].port for n in nodes.values() if n.service == service]
            # gRPC balances over these as it does over the addresses of a DNS name.
            addresses = ",".join(f"127.0.0.1:{port}" for port in ports)
            cluster.env[f"SMALLHOURS_{service.upper()}_ADDR"] = f"ipv4:{addresses}"
        for node in nodes.values():
            for link in node.links.values():
                await exits.enter_async_context(link)
        async with asyncio.TaskGroup() as group:
            for node in nodes.values():
                group.create_task(node.start())
        yield Fleet(folder, cluster, nodes)
