"""The one interceptor. Every call passes it: credential, declared access, quotas, errors.

A handler is a method named as its RPC, `(request, caller) -> response`, or an async generator of
responses. It sees only callers that the RPC's `access` option admits, and raises `errors.Error`.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import asyncpg
import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from prometheus_client import Counter, Histogram

from smallhours import errors, settings, transport
from smallhours.service import checks, decode, telemetry
from smallhours.service.callers import FRESH_SECONDS, Callers, Headers
from smallhours.service.db import is_transient
from smallhours.service.loops import describe
from smallhours.service.quotas import Quotas
from smallhours.type.v1 import access_pb2
from smallhours.type.v1.access_pb2 import Access, Principal

Context = grpc.aio.ServicerContext[bytes, Any]

CALLS = Counter("smallhours_rpc", "Calls served", ["method", "code"])
SECONDS = Histogram("smallhours_rpc_seconds", "How long unary calls took", ["method"])

_OUTAGE_LOG_SECONDS = 10
_quiet_until: dict[str, float] = {}

log = structlog.get_logger()


def declared_access(method: MethodDescriptor) -> Access:
    access: Access = method.GetOptions().Extensions[access_pb2.access]
    return access


def admit(access: Access, caller: Principal, method: str) -> None:
    if caller.role not in access.roles:
        who = "A grant" if caller.role == access_pb2.ROLE_GRANT else "This credential"
        roles = [access_pb2.Role.Name(role).removeprefix("ROLE_").lower() for role in access.roles]
        raise errors.PermissionDenied(
            "ROLE_NOT_ALLOWED",
            f"{who} cannot call {method}, which is open to: {', '.join(roles) or 'nobody'}.",
        )
    if caller.user_id or access.scope == access_pb2.SCOPE_DEPLOYMENT:
        return
    if access.scope != access_pb2.SCOPE_USER_OR_EVERYONE or caller.role != access_pb2.ROLE_ADMIN:
        raise errors.InvalidArgument(
            "USER_REQUIRED", f"{method} acts for a user: add `{transport.USER_HEADER}: ID`."
        )


class Interceptor:
    def __init__(self, callers: Callers, env: settings.Env, migrated: asyncio.Event) -> None:
        self._callers = callers
        self._quotas = Quotas(env)
        self._migrated = migrated
        self._streams: set[asyncio.Task[None]] = set()

    def bind(self, service: ServiceDescriptor, handlers: object) -> grpc.GenericRpcHandler:
        return grpc.method_handlers_generic_handler(
            service.full_name,
            {
                method.name: self._bind_method(method, getattr(handlers, method.name))
                for method in service.methods
                if hasattr(handlers, method.name)
            },
        )

    def end_streams(self) -> None:
        """Sends watchers to another replica."""
        for pump in self._streams:
            pump.cancel()

    def _bind_method(
        self, method: MethodDescriptor, handler: Callable[[Any, Principal], Any]
    ) -> "grpc.RpcMethodHandler[bytes, Any]":
        access, name = declared_access(method), method.name
        request_type = message_factory.GetMessageClass(method.input_type)
        succeeded, seconds = CALLS.labels(name, "OK"), SECONDS.labels(name)
        CALLS.labels(name, "INTERNAL")  # from 0, so that an alert sees the first

        async def call(body: bytes, context: Context) -> Message | None:
            began = time.perf_counter()
            headers: Headers = dict(tuple(context.invocation_metadata() or ()))
            try:
                with telemetry.span(name, str(headers.get("traceparent", ""))):
                    caller = await self._admit(access, headers, name)
                    request = _parse(request_type, body, caller)
                    if method.server_streaming:
                        with self._quotas.stream(caller):
                            await self._stream(handler(request, caller), context, headers)
                        response = None
                    else:
                        response = await handler(request, caller)
                        seconds.observe(time.perf_counter() - began)
            except Exception as failure:
                error = _as_error(failure, name, access)
                CALLS.labels(name, error.code.name).inc()
                status = error.status()
                trailers = ((errors.DETAILS_HEADER, status.SerializeToString()),)
                await context.abort(error.code, status.message, trailers)
            succeeded.inc()
            return response

        serialize = message_factory.GetMessageClass(method.output_type).SerializeToString
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(call, None, serialize)
        return grpc.unary_unary_rpc_method_handler(call, None, serialize)

    async def _admit(self, access: Access, headers: Headers, name: str) -> Principal:
        if not self._migrated.is_set():
            raise errors.Unavailable("STARTING", "This service is waiting for its database.")
        if access.credential_in_request:
            return Principal()
        caller = await self._callers.identify(headers)
        admit(access, caller, name)
        self._quotas.count_call(caller)
        return caller

    async def _stream(
        self, responses: AsyncGenerator[Message, None], context: Context, headers: Headers
    ) -> None:
        """A stream can outlast its credential, so that is checked again while it is open."""
        pump = asyncio.create_task(_pump(responses, context.write))
        self._streams.add(pump)
        try:
            while not (await asyncio.wait([pump], timeout=FRESH_SECONDS))[0]:
                await self._callers.identify(headers)
            if pump.cancelled():
                raise errors.Unavailable("DRAINING", "This replica is stopping. Resume the stream.")
            pump.result()
        finally:
            self._streams.discard(pump)
            pump.cancel()
            await asyncio.gather(pump, return_exceptions=True)


async def _pump(
    responses: AsyncGenerator[Message, None], write: Callable[[Message], Awaitable[None]]
) -> None:
    async with contextlib.aclosing(responses):
        async for response in responses:
            try:
                await write(response)
            except (grpc.aio.BaseError, asyncio.InvalidStateError):
                return  # The client has gone.


def _parse(request_type: type[Message], body: bytes, caller: Principal) -> Message:
    request = decode.request(request_type, body)
    # The scheduler's batches come from stored rows, and tokens are only ever compared.
    if caller.role not in (access_pb2.ROLE_SCHEDULER, access_pb2.ROLE_UNSPECIFIED):
        checks.storable(request)
    return request


def _log_outage(event: str, method: str, failure: Exception) -> None:
    """An outage fails every call alike. The metrics count them, and the log only says why."""
    if (now := time.monotonic()) >= _quiet_until.get(event, 0):
        _quiet_until[event] = now + _OUTAGE_LOG_SECONDS
        log.warning(event, method=method, error=describe(failure))


def _as_error(failure: Exception, method: str, access: Access) -> errors.Error:
    if isinstance(failure, errors.Error):
        return failure
    if isinstance(failure, grpc.aio.AioRpcError):
        _log_outage("another service failed", method, failure)
        return errors.Unavailable(
            "PEER_UNAVAILABLE",
            f"{method} needs another service, which answered {failure.code().name}. Try again.",
        )
    if is_transient(failure):
        _log_outage("the database failed", method, failure)
        return errors.Unavailable("DATABASE_UNAVAILABLE", "The database did not answer. Try again.")
    unstorable = isinstance(failure, asyncpg.DataError | asyncpg.ProgramLimitExceededError)
    if unstorable and access_pb2.ROLE_SCHEDULER in access.roles:
        # The scheduler's batches skip `checks.storable`, so PostgreSQL is the one to refuse them.
        log.warning("a batch was refused", method=method, error=type(failure).__name__)
        return errors.InvalidArgument(
            "UNSTORABLE", "The batch holds a NUL, bad JSON, or a value that is out of range."
        )
    log.error("call failed", method=method, exc_info=failure)
    return errors.Error("INTERNAL", f"{method} met a fault in Smallhours. The log has the details.")
