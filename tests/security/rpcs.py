"""Every RPC that the running services admit to, so that a new one is tested without being named."""

import asyncio
import re
from dataclasses import dataclass

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import MethodDescriptor
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from smallhours import errors
from smallhours.service.interceptor import declared_access
from tests.harness.api import SERVICES

# Calls that use up what other calls need, in the order in which they can all succeed.
LAST = (
    *("ResolveApproval", "SubmitToolResult", "CancelRun", "PauseSchedule", "ResumeSchedule"),
    *(
        "UpdateSchedule",
        "SetMembers",
        "HoldFiring",
        "ReleaseFiring",
        "WithdrawRuns",
        "RevokeGrants",
    ),
    *("DeleteFile", "DeleteWebhook", "DeleteConnectorToken", "DeleteSchedule", "Delete"),
    *("StopUsers", "RevokeKey", "DisableUser", "EnableUser", "EraseUser", "ForgetUser"),
)


@dataclass(frozen=True)
class Rpc:
    service: str
    method: MethodDescriptor

    def __str__(self):
        return f"{self.service}.{self.name}"

    @property
    def name(self):
        return self.method.name

    @property
    def access(self):
        return declared_access(self.method)

    @property
    def reads(self):
        return re.match("Get|List|Sum|Watch", self.name)

    def request(self):
        return message_factory.GetMessageClass(self.method.input_type)()

    async def attempt(self, api, request, patience=30):
        """The reply or the refusal. Of a stream, the first reply, or None if it stays silent."""
        call = getattr(api.on(self.service), self.name)(request)
        try:
            if not self.method.server_streaming:
                return await call
            try:
                return await asyncio.wait_for(anext(call, None), patience)
            except TimeoutError:
                return None
            finally:
                await call.aclose()
        except errors.Error as error:
            return error


async def discover(cluster):
    found = []
    for service in SERVICES:
        async with grpc.aio.insecure_channel(cluster.address(service)) as channel:
            for listed in (
                await _reflect(channel, list_services="")
            ).list_services_response.service:
                if listed.name not in ("grpc.health.v1.Health", _REFLECTION):
                    found += [Rpc(service, m) for m in await _methods(channel, listed.name)]
    return sorted(found, key=_turn)


_REFLECTION = "grpc.reflection.v1alpha.ServerReflection"


async def _reflect(channel, **question):
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    asked = iter([reflection_pb2.ServerReflectionRequest(**question)])
    [reply] = [reply async for reply in stub.ServerReflectionInfo(asked)]
    return reply


async def _methods(channel, api):
    reply = await _reflect(channel, file_containing_symbol=api)
    file = descriptor_pb2.FileDescriptorProto.FromString(
        reply.file_descriptor_response.file_descriptor_proto[0]
    )
    [served] = [service for service in file.service if f"{file.package}.{service.name}" == api]
    return [descriptor_pool.Default().FindMethodByName(f"{api}.{m.name}") for m in served.method]


def _turn(rpc):
    name = rpc.name if rpc.name in LAST or not rpc.name.startswith("Delete") else "Delete"
    return LAST.index(name) if name in LAST else -1
