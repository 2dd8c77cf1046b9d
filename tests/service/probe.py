"""A service made of the plumbing alone. It borrows RunService's contract."""

import asyncio
import contextlib

from smallhours import settings
from smallhours.runner.v1 import runs_pb2 as pb
from smallhours.service import callers, requests
from smallhours.service.ids import new_id
from tests.harness.cluster import Replica


class Probe:
    def __init__(self):
        self.exits = contextlib.AsyncExitStack()
        self.open_streams = 0
        # What GetRun and StartRun do before they answer.
        self.work = lambda: asyncio.sleep(0)

    def serve(self, service):
        self.db = service.db
        address = settings.RUNNER_ADDR(service.env)
        ask = callers.AskGrants(service.dial(settings.GRANTS_ADDR(service.env)))
        api = pb.DESCRIPTOR.services_by_name["RunService"]
        service.serve(address, callers.Callers(ask, {}), {api: self})
        self.is_healthy = Replica("probe", address, service.dial(address), self.exits).is_healthy

    async def GetRun(self, request, caller):
        await self.work()
        return pb.GetRunResponse(run={"user_id": caller.user_id})

    async def StartRun(self, request, caller):
        async def start(conn):
            await self.work()
            return pb.StartRunResponse(run={"id": new_id()})

        return await requests.once(self.db, caller, request, pb.StartRunResponse, start)

    async def WatchRun(self, request, caller):
        self.open_streams += 1
        try:
            yield pb.WatchRunResponse()
            await asyncio.Event().wait()
        finally:
            self.open_streams -= 1
