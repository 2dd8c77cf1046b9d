"""The three services on one database, in this process or as processes of their own."""

import asyncio
import contextlib
import importlib
import os
import secrets
import sys
import uuid
from dataclasses import dataclass

import asyncpg
import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from smallhours import transport
from smallhours.runner.v1 import runs_pb2
from smallhours.service import lifecycle, peers
from smallhours.stack.ports import free_port
from tests.harness.api import SERVICES, Api
from tests.harness.waiting import until

SECRETS = (
    "SMALLHOURS_GRANT_KEYS",
    "SMALLHOURS_CONNECTOR_KEYS",
    "SMALLHOURS_MINT_SECRET",
    "SMALLHOURS_RUNNER_SECRET",
    "WORKER_SHARED_SECRET",
)
LIVE = (runs_pb2.RUN_STATE_QUEUED, runs_pb2.RUN_STATE_RUNNING, runs_pb2.RUN_STATE_PARKED)


def app(name):
    return importlib.import_module(f"smallhours_{name}.app")


@dataclass(eq=False)
class Replica:
    name: str
    address: str
    channel: grpc.aio.Channel
    exits: contextlib.AsyncExitStack
    service: lifecycle.Service | None = None  # when in this process
    process: asyncio.subprocess.Process | None = None
    log: os.PathLike | None = None

    async def stop(self):
        """Drains it, or for a process, kills it."""
        await self.exits.aclose()

    async def is_healthy(self, check=""):
        request = health_pb2.HealthCheckRequest(service=check)
        try:
            reply = await health_pb2_grpc.HealthStub(self.channel).Check(request, timeout=5)
        except grpc.aio.AioRpcError:
            return False
        return reply.status == reply.SERVING


class Cluster:
    """Nothing runs until `start` or `spawn`. Change `env` first, or pass settings to those.

    A service's first replica takes the service's address; further ones get a port of their own.
    """

    def __init__(self, database_url, folder):
        self.folder = folder
        self.env = {
            "SMALLHOURS_DATABASE_URL": database_url,
            "SMALLHOURS_DRAIN_TIME": "2s",
            **{name: secrets.token_urlsafe(32) for name in SECRETS},
            **{f"SMALLHOURS_{s.upper()}_ADDR": f"127.0.0.1:{free_port()}" for s in SERVICES},
        }
        self.replicas = []
        self._channels = {}

    async def __aenter__(self):
        grants = app("grants")
        async with lifecycle.running("grants", self.env, grants.MIGRATIONS) as service:
            self.admin_key = await grants.admin_key(service.db)
        url = self.env["SMALLHOURS_DATABASE_URL"]
        self.sql = await asyncpg.create_pool(url, min_size=0, max_size=4)
        return self

    async def __aexit__(self, *_):
        for name in reversed(SERVICES):
            await self.stop(name)
        for channel in self._channels.values():
            await channel.close()
        self.sql.terminate()

    def address(self, name):
        return self.env[f"SMALLHOURS_{name.upper()}_ADDR"]

    def api(self, user="user-1", token=None):
        """Calls as the admin key acting for `user`; with a `token`, as that credential."""
        token = self.admin_key if token is None else token
        headers = transport.credentials(token, user) if token else ()
        return Api(lambda name: self._channel(self.address(name)), headers)

    async def start(self, *names, **env):
        """Starts these services, or all, in this process. Gives the last replica."""
        for name in names or SERVICES:
            replica, settings = self._new_replica(name, env)
            replica.service = await replica.exits.enter_async_context(
                lifecycle.running(name, settings, app(name).MIGRATIONS, app(name).build)
            )
        return replica

    async def spawn(self, *names, **env):
        """The same as real processes, for tests that kill or freeze one."""
        replicas = []
        for name in names or SERVICES:
            replica, settings = self._new_replica(name, env)
            replica.log = self.folder / f"{name}-{uuid.uuid4().hex[:6]}.log"
            with replica.log.open("wb") as log:
                replica.process = await self.command(name, "serve", env=settings, output=log)
            replica.exits.push_async_callback(_kill, replica.process)
            replicas.append(replica)
        for replica in replicas:
            await until(lambda replica=replica: _is_up(replica))
        return replica

    async def command(self, name, *args, env=None, output=asyncio.subprocess.PIPE):
        """Starts `python -m smallhours_NAME ARGS`."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SMALLHOURS_")}
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", f"smallhours_{name}", *args),
            env=inherited | self.env | (env or {}),
            stdout=output,
            stderr=output,
        )

    async def stop(self, name):
        for replica in [r for r in self.replicas if r.name == name]:
            await replica.stop()

    async def ended(self, run_id, user="user-1"):
        """Waits for a run to exist and to end, and gives it."""
        query = "SELECT state <> ALL ($2) FROM runner.runs WHERE id = $1"
        await until(lambda: self.sql.fetchval(query, run_id, LIVE))
        return (await self.api(user).GetRun(id=run_id)).run

    def _channel(self, address):
        if address not in self._channels:
            self._channels[address] = peers.dial(address, self.env)
        return self._channels[address]

    def _new_replica(self, name, env):
        address = self.address(name)
        if any(replica.address == address for replica in self.replicas):
            address = f"127.0.0.1:{free_port()}"
        address = env.get("SMALLHOURS_LISTEN", address)
        replica = Replica(name, address, self._channel(address), contextlib.AsyncExitStack())
        self.replicas.append(replica)
        replica.exits.callback(self.replicas.remove, replica)
        return replica, self.env | env | {"SMALLHOURS_LISTEN": address}


async def _is_up(replica):
    assert replica.process.returncode is None, replica.log.read_text()
    return await replica.is_healthy()


async def _kill(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
