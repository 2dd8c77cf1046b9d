"""Channels to the three services, and the rules for trying a call again."""

import ipaddress
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from smallhours import errors, settings, transport

ADDRESSES = {
    "scheduler": settings.SCHEDULER_ADDR,
    "runner": settings.RUNNER_ADDR,
    "grants": settings.GRANTS_ADDR,
}


@dataclass(frozen=True)
class Method:
    path: str  # such as /smallhours.runner.v1.RunService/GetRun
    response: Any
    repeatable: bool

    @property
    def service(self) -> str:
        return self.path.split(".")[1]


_HEALTH = Method("/grpc.health.v1.Health/Check", HealthCheckResponse, repeatable=True)


@dataclass(frozen=True)
class Endpoint:
    address: str
    tls: bool
    channel: grpc.Channel


def dial(service: str, env: settings.Env, tls: bool | None) -> Endpoint:
    setting = ADDRESSES[service]
    address, credentials = setting(env), transport.channel_credentials(env)
    if tls is None:
        asked = credentials or env.get(setting.name, "").startswith(("https://", "grpcs://"))
        tls = bool(asked) or not (is_loopback(address) or settings.ALLOW_PLAINTEXT(env))
    options = transport.CHANNEL_OPTIONS
    if not tls:
        return Endpoint(address, tls, grpc.insecure_channel(address, options))
    credentials = credentials or grpc.ssl_channel_credentials()
    return Endpoint(address, tls, grpc.secure_channel(address, credentials, options))


@dataclass(frozen=True)
class Connection:
    endpoints: dict[str, Endpoint]
    api_key: str = field(repr=False)
    user: str
    timeout: float
    retry_for: float
    on_warning: Callable[[str], object]

    def call(self, method: Method, request: Any) -> Any:
        repeatable = method.repeatable
        if "request_id" in request.DESCRIPTOR.fields_by_name:
            request.request_id = request.request_id or str(uuid.uuid4())
            repeatable = True
        response = self._send(method.service, method, request, repeatable, self._headers())
        for warning in getattr(response, "warnings", ()):
            self.on_warning(warning)
        return response

    def stream(self, method: Method, request: Any) -> Iterator[Any]:
        """Reopens a broken stream with `request`, whose position the reader keeps up to date."""
        rpc = self.endpoints[method.service].channel.unary_stream(
            method.path, type(request).SerializeToString, method.response.FromString
        )
        for pause in pauses():
            call = rpc(request, metadata=self._headers())
            try:
                yield from call
                return
            except grpc.RpcError as failure:
                error = self._error(method.service, failure)
            finally:
                call.cancel()
            if not (isinstance(error, errors.Unavailable) or _was_throttled(error)):
                raise error
            # Raises once the service has not answered at all for `retry_for`.
            self.is_ready(method.service)
            time.sleep(pause)

    def is_ready(self, service: str) -> bool:
        reply = self._send(service, _HEALTH, HealthCheckRequest(), True, ())
        return bool(reply.status == reply.SERVING)

    def _send(
        self,
        service: str,
        method: Method,
        request: Any,
        repeatable: bool,
        headers: transport.Headers,
    ) -> Any:
        rpc = self.endpoints[service].channel.unary_unary(
            method.path, type(request).SerializeToString, method.response.FromString
        )
        started, waits = time.monotonic(), pauses()
        while True:
            try:
                left = started + self.timeout - time.monotonic()
                return rpc(request, metadata=headers, timeout=left)
            except grpc.RpcError as failure:
                error = self._error(service, failure)
            pause = next(waits)
            safe = _was_throttled(error) or (repeatable and isinstance(error, errors.Unavailable))
            if not safe or time.monotonic() + pause - started > min(self.retry_for, self.timeout):
                raise error
            time.sleep(pause)

    def _headers(self) -> transport.Headers:
        if not self.api_key:
            return ()
        return transport.credentials(self.api_key, self.user)

    def _error(self, service: str, failure: Any) -> errors.Error:
        error, endpoint = errors.from_rpc(failure), self.endpoints[service]
        where = f"The {service} service at {endpoint.address}"
        if error.reason == "UNAVAILABLE":
            cause = re.sub(
                r".*last error: \w+: (ipv[46]:\S+ )?(Failed to .*host: )?", "", error.message
            )
            how = " over TLS" if endpoint.tls else ""
            message = f"{where} cannot be reached{how}: {cause}"
            return errors.Unavailable("UNREACHABLE", message, service=service)
        if error.reason == "DEADLINE_EXCEEDED":
            message = f"{where} gave no answer in {self.timeout:g} s. It may still have acted."
            return errors.DeadlineExceeded(error.reason, message, service=service)
        if isinstance(error, errors.Unauthenticated) and not self.api_key:
            message = "There is no API key. Set SMALLHOURS_API_KEY; `smallhours env` prints one."
            return errors.Unauthenticated(error.reason, message)
        return error


def pauses(longest: float = 1.0) -> Iterator[float]:
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, longest)


def _was_throttled(error: errors.Error) -> bool:
    """Such a call was refused before anything was done, so any call may be sent again."""
    return error.reason == "RATE_LIMITED"


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
