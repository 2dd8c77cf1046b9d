"""Calls from one service to another."""

import json
from typing import TypedDict

import grpc

from smallhours import settings, transport
from smallhours.service import telemetry

DEADLINE = 10.0
# A hung replica is sent its share of calls, and holds up their loops, until a ping goes unanswered.
# gRPC's own threads answer pings, so a replica that is only busy is not dropped.
_PINGS = {"grpc.keepalive_time_ms": 2_000, "grpc.http2.ping_timeout_ms": 3_000}
# A replica that has lost its database still takes calls, and taking turns could send it the same
# step of a loop every time. These calls are all safe to repeat, and a repeat goes to the next one.
_REPEAT = {
    "name": [
        {"service": "smallhours.runner.v1.HandoffService"},
        {"service": "smallhours.grants.v1.GrantService"},
        {"service": "smallhours.grants.v1.KeyService", "method": "GetPrincipal"},
    ],
    "retryPolicy": {
        "maxAttempts": 4,
        "initialBackoff": "0.005s",
        "maxBackoff": "0.02s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"],
    },
}
_CONFIG = {"grpc.service_config": json.dumps({"methodConfig": [_REPEAT]})}
_OPTIONS = tuple((dict(transport.CHANNEL_OPTIONS) | _PINGS | _CONFIG).items())


class CallOptions(TypedDict):
    metadata: transport.Headers
    timeout: float


def options(token: str = "", *headers: tuple[str, str | bytes]) -> CallOptions:
    """The credential, trace and deadline of an internal call: `stub.X(request, **options(…))`."""
    metadata = (*transport.credentials(token), *headers) if token else headers
    if parent := telemetry.traceparent():
        metadata = (*metadata, ("traceparent", parent))
    return {"metadata": metadata, "timeout": DEADLINE}


def dial(address: str, env: settings.Env) -> grpc.aio.Channel:
    if tls := transport.channel_credentials(env):
        return grpc.aio.secure_channel(address, tls, _OPTIONS)
    return grpc.aio.insecure_channel(address, _OPTIONS)
