"""Whether a run may go on, and what its grant opens. An outage means wait, never yes or no."""

from collections.abc import Sequence

import grpc

from smallhours import errors
from smallhours.grants.v1 import grants_pb2, grants_pb2_grpc
from smallhours.service import peers
from smallhours.service.callers import AskGrants
from smallhours.type.v1 import access_pb2
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner.agents import registry
from smallhours_runner.runs import endings, leases, records
from smallhours_runner.runtime import Runtime
from smallhours_runner.turn import Result


class Authority:
    def __init__(self, runtime: Runtime) -> None:
        self._db = runtime.db
        self._grants = grants_pb2_grpc.GrantServiceStub(runtime.grants)
        self._ask = AskGrants(runtime.grants)

    async def verify(self, tokens: Sequence[str]) -> grants_pb2.VerifyGrantsResponse:
        request = grants_pb2.VerifyGrantsRequest(tokens=tokens)
        try:
            return await self._grants.VerifyGrants(request, **peers.options())
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.UNAUTHENTICATED:
                raise
        return grants_pb2.VerifyGrantsResponse(
            verdicts=[grants_pb2.VERDICT_FORGED] * len(tokens),
            claims=[grants_pb2.GrantClaims()] * len(tokens),
        )

    async def grant_objections(self, batch: Sequence[leases.Held]) -> list[Result | None]:
        """For each unattended run, why its grant no longer stands."""
        verified = await self.verify([held.job.grant for held in batch])
        return [endings.BY_VERDICT.get(verdict) for verdict in verified.verdicts]

    async def resolve(self, token: str, user_id: str) -> Principal:
        """A grant dies here the moment its run ends, before the scheduler has revoked it."""
        caller = await self._ask(token, user_id)
        if caller.role != access_pb2.ROLE_GRANT:
            return caller
        if not (run := await records.running(self._db.pool, caller.run_id)):
            raise errors.Unauthenticated("GRANT_REVOKED", "This grant's run is not under way.")
        placed = Principal(agent_id=run["agent_id"], channel_id=run["channel_id"])
        placed.MergeFrom(caller)
        return placed

    async def may_write_files(self, caller: Principal) -> bool:
        """A grant writes over the API only what its run could write with its tool."""
        run = await records.running(self._db.pool, caller.run_id)
        if not run or "write_file" not in run["approved_tools"]:
            return False
        return await registry.may_use(self._db.pool, run["agent_id"], "write_file")
