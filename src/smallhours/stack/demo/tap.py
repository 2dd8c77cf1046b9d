"""A relay between the demo's scheduler and its runner, so that the demo can show a real grant.

No API gives a grant out. It can be seen only on its way to the runner.
"""

import queue
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from smallhours import transport
from smallhours.client import Client
from smallhours.grants.v1.grants_pb2 import VerifyGrantResponse
from smallhours.runner.v1.handoff_pb2 import HandOffRequest
from smallhours.stack.ports import LOOPBACK


class Tap(grpc.GenericRpcHandler):
    def __init__(self, runner: grpc.Channel, verifier: Client) -> None:
        self._runner, self._verifier = runner, verifier
        self.grants: queue.Queue[tuple[str, VerifyGrantResponse]] = queue.Queue()

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        forward: Callable[..., bytes] = self._runner.unary_unary(details.method, None, None)

        def relay(request: bytes, context: Any) -> bytes:
            if details.method.endswith("/HandOff"):
                for handoff in HandOffRequest.FromString(request).handoffs:
                    # Verified now, because a reminder's grant is revoked moments later.
                    verified = self._verifier.verify_grant(token=handoff.grant)
                    self.grants.put((handoff.grant, verified))
            try:
                return forward(request, metadata=context.invocation_metadata(), timeout=10)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
                raise

        return grpc.unary_unary_rpc_method_handler(relay)


@contextmanager
def tapped(runner: str, grants: str) -> Iterator[tuple[Tap, str]]:
    """The tap, and the address at which it stands in for the runner."""
    with (
        grpc.insecure_channel(runner, transport.CHANNEL_OPTIONS) as channel,
        Client(grants=grants, env={}) as verifier,
    ):
        tap = Tap(channel, verifier)
        server = grpc.server(ThreadPoolExecutor(4), [tap])
        port = server.add_insecure_port(f"{LOOPBACK}:0")
        server.start()
        try:
            yield tap, f"{LOOPBACK}:{port}"
        finally:
            server.stop(None).wait()
