"""Calls any RPC by name: `await api.GetRun(id=...)`, `async for reply in api.WatchRun(id=...)`."""

import importlib
import pkgutil

import grpc
from google.protobuf import message_factory

from smallhours import errors, transport

SERVICES = ("grants", "runner", "scheduler")


def methods(service):
    """The descriptors of every RPC in a service's protos."""
    package = importlib.import_module(f"smallhours.{service}.v1")
    for module in pkgutil.iter_modules(package.__path__):
        if module.name.endswith("_pb2"):
            file = importlib.import_module(f"{package.__name__}.{module.name}").DESCRIPTOR
            for api in file.services_by_name.values():
                yield from api.methods


METHODS = {service: {m.name: m for m in methods(service)} for service in SERVICES}


class Api:
    """One caller. A refusal is raised as `smallhours.errors.Error`, by its subclass.

    For a name that several services have, say which: `api.on("runner").ListAuditEntries()`.
    """

    def __init__(self, channel_of, headers, services=SERVICES):
        self._channel_of, self.headers, self._services = channel_of, tuple(headers), services

    def on(self, service, channel=None):
        """The same caller, limited to one service, and perhaps to one replica's channel."""
        return Api((lambda _: channel) if channel else self._channel_of, self.headers, [service])

    def with_headers(self, **headers):
        """`x_smallhours_run="…"` adds `x-smallhours-run`."""
        added = [transport.header(k.replace("_", "-"), v) for k, v in headers.items()]
        return Api(self._channel_of, (*self.headers, *added), self._services)

    def __getattr__(self, name):
        found = [service for service in self._services if name in METHODS[service]]
        if len(found) != 1:
            raise AttributeError(f"{name} is an RPC of {found}")
        method = METHODS[found[0]][name]
        request_type = message_factory.GetMessageClass(method.input_type)
        channel = self._channel_of(found[0])
        rpc = (channel.unary_stream if method.server_streaming else channel.unary_unary)(
            f"/{method.containing_service.full_name}/{name}",
            request_type.SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )

        def start(request, fields):
            request = request_type(**fields) if request is None else request
            return rpc(request, metadata=self.headers, timeout=90, wait_for_ready=True)

        async def unary(request=None, /, **fields):
            try:
                return await start(request, fields)
            except grpc.aio.AioRpcError as error:
                raise errors.from_rpc(error) from None

        async def stream(request=None, /, **fields):
            call = start(request, fields)
            try:
                async for response in call:
                    yield response
            except grpc.aio.AioRpcError as error:
                raise errors.from_rpc(error) from None
            finally:
                call.cancel()

        return stream if method.server_streaming else unary
