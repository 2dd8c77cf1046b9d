"""The runner and the grants service, as the scheduler calls them."""

from collections.abc import Mapping, Sequence

import grpc

from smallhours import settings
from smallhours.grants.v1.grants_pb2_grpc import GrantServiceStub
from smallhours.runner.v1.handoff_pb2 import CheckDeliveriesRequest, CollectOutcomesRequest
from smallhours.runner.v1.handoff_pb2_grpc import HandoffServiceStub
from smallhours.service import peers
from smallhours.service.lifecycle import Service
from smallhours_scheduler.settings import SERVER_INTERNAL_URL


class Neighbours:
    def __init__(self, service: Service) -> None:
        env = service.env
        self._worker_secret = settings.WORKER_SHARED_SECRET(env)[0]
        self._mint_secret = settings.MINT_SECRET(env)[0]
        runner = SERVER_INTERNAL_URL(env) or settings.RUNNER_ADDR(env)
        self.runner = HandoffServiceStub(service.dial(runner))
        self.grants_channel = service.dial(settings.GRANTS_ADDR(env))
        self.grants = GrantServiceStub(self.grants_channel)

    async def require_welcome(self) -> None:
        """Raises if the runner refuses the secret. One that cannot be reached refuses nothing."""
        try:
            await self.runner.CollectOutcomes(CollectOutcomesRequest(), **self.to_runner())
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                name = settings.WORKER_SHARED_SECRET.name
                raise settings.SettingError(f"{name} is wrong: the runner refuses it.") from None

    async def delivery_failures(
        self, user_id: str, schedule_id: str, run_ids: Sequence[str]
    ) -> Mapping[str, str]:
        """By run id. Firings must stay readable without the runner, so it gets half a second."""
        if not run_ids:
            return {}
        request = CheckDeliveriesRequest(user_id=user_id, schedule_id=schedule_id, run_ids=run_ids)
        metadata = self.to_runner()["metadata"]
        try:
            reply = await self.runner.CheckDeliveries(request, metadata=metadata, timeout=0.5)
        except grpc.aio.AioRpcError:
            return {}
        return reply.failures

    def to_runner(self) -> peers.CallOptions:
        return peers.options(self._worker_secret)

    def to_grants(self) -> peers.CallOptions:
        return peers.options(self._mint_secret)
