"""Asks a service whether it is healthy.

`python -m smallhours.stack.health SERVICE [--liveness]` is the probe for containers. It reads the
service's own settings, so it speaks TLS, with a client certificate, whenever the service does.
"""

import argparse
import os
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from smallhours import settings, transport
from smallhours.stack.home import ADDRESSES


def why_unhealthy(
    address: str, env: settings.Env, *, check: str = "", certified_as: str = ""
) -> str | None:
    """None when the service answers SERVING. `check` is "" for readiness, or "liveness"."""
    options = list(transport.CHANNEL_OPTIONS)
    if tls := transport.channel_credentials(env):
        name = [("grpc.default_authority", certified_as)] if certified_as else []
        channel = grpc.secure_channel(address, tls, [*options, *name])
    else:
        channel = grpc.insecure_channel(address, options)
    with channel:
        try:
            request = health_pb2.HealthCheckRequest(service=check)
            stub = health_pb2_grpc.HealthStub(channel)
            reply = stub.Check(request, timeout=3)  # type: ignore[attr-defined]
        except grpc.RpcError as error:
            return str(error.details())
    return None if reply.status == reply.SERVING else "it answers NOT_SERVING"


def main() -> None:
    parser = argparse.ArgumentParser(description="Exit with 0 if this container's service is well.")
    parser.add_argument("service", choices=ADDRESSES)
    parser.add_argument("--liveness", action="store_true", help="ask only that no loop is broken")
    arguments = parser.parse_args()
    # The public name may lead to another replica. It is the name on the certificate, though.
    public = ADDRESSES[arguments.service](os.environ)
    here = (settings.LISTEN(os.environ) or public).replace("0.0.0.0:", "127.0.0.1:")
    check = "liveness" if arguments.liveness else ""
    sys.exit(
        why_unhealthy(here.replace("[::]", "[::1]"), os.environ, check=check, certified_as=public)
    )


if __name__ == "__main__":
    main()
