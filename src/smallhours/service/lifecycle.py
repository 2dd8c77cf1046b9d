"""The life of a service: build, listen, migrate, serve, drain.

The health service "" is readiness: the database answers, no loop is broken and the service is not
draining. "liveness" asks only that no loop is broken.
"""

import asyncio
import contextlib
import resource
import signal
import sys
import zoneinfo
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

import asyncpg
import grpc
import prometheus_client
import structlog
import uvloop
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from smallhours import settings
from smallhours.service import garbage, listener, peers, requests, telemetry
from smallhours.service.callers import Callers
from smallhours.service.db import Database, is_transient
from smallhours.service.interceptor import Interceptor
from smallhours.service.loops import Loop, Step, describe
from smallhours.service.migrate import SchemaTooNew, migrate

READY = prometheus_client.Gauge("smallhours_ready", "1 while this replica's health is SERVING")

log = structlog.get_logger()


class Service:
    """What a service's `build` fills in. The database may not be there yet while it does."""

    def __init__(self, name: str, env: settings.Env, migrations: Path) -> None:
        self.name = name
        self.env = env
        self.db = Database(name, env)
        # Closed last, in reverse order.
        self.resources = contextlib.AsyncExitStack()
        self._migrations = migrations
        self._drain_seconds = settings.DRAIN_TIME(env).total_seconds()
        self._migrated = asyncio.Event()
        self._draining = False
        self._loops: dict[Loop, bool] = {}
        self._tasks: dict[Loop, asyncio.Task[None]] = {}
        self._drains: list[Callable[[float], Awaitable[None]]] = []
        self._health = health.aio.HealthServicer()
        self._apis: list[str] = []
        self._server: tuple[grpc.aio.Server, Interceptor] | None = None

    def dial(self, address: str) -> grpc.aio.Channel:
        channel = peers.dial(address, self.env)
        self.resources.push_async_callback(channel.close, None)
        # Connected now, so that the first firing does not wait for a handshake.
        channel.get_state(try_to_connect=True)
        return channel

    def serve(self, address: str, callers: Callers, apis: dict[ServiceDescriptor, object]) -> None:
        """Offers these APIs, each with its handlers, beside health and reflection."""
        server = listener.grpc_server(settings.LISTEN(self.env) or address, self.env)
        interceptor = Interceptor(callers, self.env, self._migrated)
        server.add_generic_rpc_handlers([interceptor.bind(*api) for api in apis.items()])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        self._apis = [api.full_name for api in apis]
        listed = [*self._apis, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(listed, server)
        self._server = server, interceptor

    def repeat(
        self, name: str, step: Step, every: float, *, topic: str = "", while_draining: bool = False
    ) -> Loop:
        """Runs the step from start to stop. A notification of `topic` cuts its wait short."""
        loop = Loop(name, step, every)
        if topic:
            loop.woken = self.resources.enter_context(self.db.subscribe(topic))
        self._loops[loop] = while_draining
        return loop

    def on_drain(self, drain: Callable[[float], Awaitable[None]]) -> None:
        """Called with the seconds allowed, once the loops that take on new work have stopped."""
        self._drains.append(drain)

    @property
    def _stays(self) -> bool:
        return bool(self._server or self._loops)

    async def _start(self) -> None:
        await self._set_health(ready=False)
        if self._server:
            await self._server[0].start()
            self.resources.push_async_callback(self._server[0].stop, None)
        # A one-off command shares its environment with a service that already has the port.
        if self._stays and (metrics := settings.METRICS_ADDR(self.env)):
            self._serve_metrics(metrics)
        await self._migrate_when_reachable()
        self._migrated.set()
        if self._stays:
            if self.db.listen_url:
                self.repeat("listen", self.db.keep_listening, 2, while_draining=True)
            self.repeat("health", self._check_health, 2, while_draining=True)
            self.repeat("requests", lambda: requests.expire(self.db), 600)
            await self._open_connections()
            await self._set_health(ready=True)
        self._tasks = {loop: asyncio.create_task(loop.run()) for loop in self._loops}

    def _serve_metrics(self, address: str) -> None:
        host, port = listener.host_and_port(address)
        try:
            server, _ = prometheus_client.start_http_server(port, host)
        except OSError as error:
            message = f"SMALLHOURS_METRICS_ADDR: cannot listen on {address}: {error.strerror}."
            raise settings.SettingError(message) from None
        self.resources.callback(server.server_close)
        self.resources.push_async_callback(asyncio.to_thread, server.shutdown)

    async def _migrate_when_reachable(self) -> None:
        attempts = 0
        while True:
            try:
                return await migrate(self.db, self._migrations)
            except Exception as error:
                # A command that serves nothing has someone waiting for its answer.
                patient = self._stays or attempts < 10
                if not (is_transient(error) and patient):
                    raise
                if attempts % 60 == 0:
                    log.warning("waiting for the database", error=describe(error))
            attempts += 1
            await asyncio.sleep(0.5)

    async def _open_connections(self) -> None:
        """A few up front, so that the first burst does not wait for logins."""
        queries = [self.db.pool.execute("SELECT") for _ in range(5)]
        await asyncio.gather(*queries, return_exceptions=True)

    async def _check_health(self) -> None:
        try:
            await self.db.ping()
        except Exception:
            await self._set_health(ready=False)
            raise
        await self._set_health(ready=True)

    async def _set_health(self, *, ready: bool) -> None:
        live = not any(loop.broken for loop in self._loops)
        ready = ready and live and not self._draining
        READY.set(ready)
        status = health_pb2.HealthCheckResponse
        for name, good in {"liveness": live, **dict.fromkeys(["", *self._apis], ready)}.items():
            await self._health.set(name, status.SERVING if good else status.NOT_SERVING)

    async def _drain(self) -> None:
        self._draining = True
        await self._set_health(ready=False)
        deadline = asyncio.get_running_loop().time() + self._drain_seconds

        def left() -> float:
            return max(0.0, deadline - asyncio.get_running_loop().time())

        await self._stop_loops([loop for loop in self._tasks if not self._loops[loop]], left())
        await asyncio.gather(*(drain(left()) for drain in self._drains))
        if self._server:
            self._server[1].end_streams()
            await self._server[0].stop(3)

    async def _stop_loops(self, loops: list[Loop], seconds: float) -> None:
        for loop in loops:
            loop.stop()
        if tasks := [self._tasks[loop] for loop in loops]:
            for task in (await asyncio.wait(tasks, timeout=seconds))[1]:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


Build = Callable[[Service], Awaitable[None]]


@contextlib.asynccontextmanager
async def running(
    name: str, env: settings.Env, migrations: Path, build: Build | None = None
) -> AsyncIterator[Service]:
    """A migrated, started service. With no `build`, only its database."""
    service = Service(name, env, migrations)
    async with service.resources:
        await service.db.pool
        service.resources.push_async_callback(service.db.close)
        if build:
            await build(service)
        await service._start()
        try:
            yield service
        finally:
            try:
                await service._drain()
            finally:
                await service._stop_loops(list(service._tasks), 1)


async def until_signal(service: contextlib.AbstractAsyncContextManager[Service]) -> None:
    """Keeps a service running until SIGTERM or SIGINT, then drains it."""
    stop, started = asyncio.Event(), False
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: stop.set() if started else task.cancel()
        )
    with contextlib.suppress(asyncio.CancelledError):
        async with service:
            started = True
            collecting = asyncio.create_task(garbage.keep_collecting())
            log.info("started")
            await stop.wait()
            collecting.cancel()
            log.info("draining")


def run_process(
    name: str,
    env: settings.Env,
    main: Coroutine[Any, Any, None],
    run: Callable[[Coroutine[Any, Any, None]], None] = uvloop.run,
) -> None:
    """Runs a command of a service. A fault in its setup ends it with one line that says why."""
    _allow_many_sockets()
    # Zone rules come from the tzdata package alone, so that all services and replicas agree.
    zoneinfo.reset_tzpath([])
    try:
        with contextlib.closing(main):
            telemetry.configure(name, env)
            run(main)
    except (settings.SettingError, SchemaTooNew) as error:
        sys.exit(f"smallhours {name}: {error}")
    except (OSError, asyncpg.PostgresError, asyncpg.ClientConfigurationError) as error:
        sys.exit(f"smallhours {name}: cannot use SMALLHOURS_DATABASE_URL: {describe(error)}")


def _allow_many_sockets() -> None:
    """Each waiting run and each client holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
