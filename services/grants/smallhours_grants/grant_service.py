"""The handlers of GrantService."""

import time

from smallhours.errors import Unauthenticated
from smallhours.grants.v1 import grants_pb2 as pb
from smallhours.service import audit, checks, requests
from smallhours.service.db import Database
from smallhours.type.v1.access_pb2 import Principal
from smallhours_grants import keys, revocations, users
from smallhours_grants.key_service import set_disabled
from smallhours_grants.ring import Ring

MAX_BATCH = 2000

_REFUSALS = {
    pb.VERDICT_FORGED: ("CREDENTIAL_INVALID", "That is not a grant of this deployment."),
    pb.VERDICT_EXPIRED: ("CREDENTIAL_EXPIRED", "This grant has expired."),
    pb.VERDICT_REVOKED: ("CREDENTIAL_REVOKED", "This grant's run or schedule has ended."),
    pb.VERDICT_USER_DISABLED: ("USER_DISABLED", "This grant's user is disabled."),
}


class GrantHandlers:
    def __init__(self, db: Database, ring: Ring) -> None:
        self._db = db
        self._ring = ring

    async def MintGrants(
        self, request: pb.MintGrantsRequest, caller: Principal
    ) -> pb.MintGrantsResponse:
        checks.length("claims", request.claims, MAX_BATCH)
        latest = time.time() + revocations.MAX_GRANT_LIFE.total_seconds()
        tokens: list[str] = []
        try:
            for claims in request.claims:
                if claims.expire_time > latest:
                    raise ValueError(
                        f"a grant lasts {revocations.MAX_GRANT_LIFE.days} days at most"
                    )
                tokens.append(self._ring.sign(claims))
        except ValueError as error:
            raise checks.invalid(f"claims[{len(tokens)}]", f"is refused: {error}") from None
        return pb.MintGrantsResponse(tokens=tokens)

    async def VerifyGrant(
        self, request: pb.VerifyGrantRequest, caller: Principal
    ) -> pb.VerifyGrantResponse:
        claims = await self.live_claims(request.token)
        return pb.VerifyGrantResponse(claims=claims, purchased_credits_only=True)

    async def VerifyGrants(
        self, request: pb.VerifyGrantsRequest, caller: Principal
    ) -> pb.VerifyGrantsResponse:
        checks.length("tokens", request.tokens, MAX_BATCH)
        read = [self._ring.read(token) for token in request.tokens]
        standing = await self._standing(read)
        return pb.VerifyGrantsResponse(
            verdicts=[revocations.judge(claims, standing) for claims in read],
            claims=[pb.GrantClaims() if claims is None else claims for claims in read],
        )

    async def RevokeGrants(
        self, request: pb.RevokeGrantsRequest, caller: Principal
    ) -> pb.RevokeGrantsResponse:
        fields = {"run_ids": list(request.run_ids), "schedule_ids": list(request.schedule_ids)}
        for field, ids in fields.items():
            checks.length(field, ids, MAX_BATCH)
            if not all(map(checks.is_uuid, ids)):
                raise checks.invalid(field, "must be UUIDs")
        if request.expire_time <= 0:
            raise checks.invalid("expire_time", "is required")
        ids = fields["run_ids"] + fields["schedule_ids"]
        await revocations.revoke(self._db.pool, ids, request.expire_time)
        return pb.RevokeGrantsResponse()

    async def FollowDisabledUsers(
        self, request: pb.FollowDisabledUsersRequest, caller: Principal
    ) -> pb.FollowDisabledUsersResponse:
        checks.number("after.disable_micros", request.after.disable_micros, 0, 2**53)
        checks.text("after.user_id", request.after.user_id, checks.MAX_ID)
        return await users.disabled_after(self._db.pool, request.after)

    async def ForgetUser(
        self, request: pb.ForgetUserRequest, caller: Principal
    ) -> pb.ForgetUserResponse:
        db, user_id, pseudonym = self._db, request.user_id, request.pseudonym
        if pseudonym and checks.user_id("pseudonym", pseudonym) == user_id:
            raise checks.invalid("pseudonym", "must differ from user_id")
        if not pseudonym:
            await set_disabled(db, caller, user_id, disabled=True)
            return pb.ForgetUserResponse()
        checks.user_id("user_id", user_id)
        while not await audit.forget(db, db.pool, user_id, pseudonym):
            pass
        async with db.transaction() as conn:
            await revocations.revoke_erased(conn, user_id)
            await keys.forget(conn, user_id)
            await requests.forget(db, conn, user_id)
            if await users.enable(conn, user_id):
                await audit.record(db, conn, audit.Entry(caller, "user.erase", user_id=pseudonym))
        return pb.ForgetUserResponse()

    async def live_claims(self, token: str) -> pb.GrantClaims:
        claims = self._ring.read(token)
        verdict = revocations.judge(claims, await self._standing([claims]))
        if claims is None or verdict != pb.VERDICT_VALID:
            raise Unauthenticated(*_REFUSALS[verdict])
        return claims

    async def _standing(self, read: list[pb.GrantClaims | None]) -> revocations.Standing:
        """A caller with no genuine grant is refused before it can cost a query."""
        if not (genuine := [claims for claims in read if claims is not None]):
            raise Unauthenticated(*_REFUSALS[pb.VERDICT_FORGED])
        return await revocations.look_up(self._db.pool, genuine)
