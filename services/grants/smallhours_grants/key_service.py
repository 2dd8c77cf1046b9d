"""The handlers of KeyService."""

from uuid import UUID

from smallhours.errors import FailedPrecondition
from smallhours.grants.v1 import keys_pb2 as pb
from smallhours.service import audit, checks, requests
from smallhours.service.cipher import Cipher
from smallhours.service.db import Connection, Database
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import Principal, Role
from smallhours_grants import keys, users


class KeyHandlers:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db = db
        self._cipher = cipher

    async def CreateKey(
        self, request: pb.CreateKeyRequest, caller: Principal
    ) -> pb.CreateKeyResponse:
        async def create(conn: Connection) -> pb.CreateKeyResponse:
            key = keys.within_reach(request.key, caller, *await keys.expiry(conn, caller.key_id))
            if await users.is_disabled(conn, key.user_id):
                raise FailedPrecondition("USER_DISABLED", "This user is disabled.")
            return await issue(self._db, conn, key, caller)

        # With the user spelled out, a request_id repeated for another user is no repeat.
        if request.key.role in (Role.ROLE_UNSPECIFIED, Role.ROLE_USER):
            user_id = request.key.user_id or caller.user_id
            request.key.user_id = checks.user_id("key.user_id", user_id)
        return await requests.once(
            self._db,
            _alone(caller),
            request,
            pb.CreateKeyResponse,
            create,
            cipher=self._cipher,
            about_user=request.key.user_id[: checks.MAX_ID],
        )

    async def ListKeys(self, request: pb.ListKeysRequest, caller: Principal) -> pb.ListKeysResponse:
        page = Page(request, UUID)
        found = await keys.newest(self._db.pool, caller.user_id, page)
        listed, token = page.cut(found, lambda key: [key.id])
        return pb.ListKeysResponse(keys=listed, next_page_token=token)

    async def RevokeKey(
        self, request: pb.RevokeKeyRequest, caller: Principal
    ) -> pb.RevokeKeyResponse:
        async with self._db.transaction() as conn:
            key = await keys.lock(conn, checks.uuid("key", request.id), caller)
            if not key.HasField("revoke_time"):
                key = await keys.revoke(conn, key.id)
                await audit.record(self._db, conn, _entry(caller, "key.revoke", key))
        return pb.RevokeKeyResponse(key=key)

    async def DisableUser(
        self, request: pb.DisableUserRequest, caller: Principal
    ) -> pb.DisableUserResponse:
        await set_disabled(self._db, caller, request.user_id, disabled=True)
        return pb.DisableUserResponse()

    async def EnableUser(
        self, request: pb.EnableUserRequest, caller: Principal
    ) -> pb.EnableUserResponse:
        await set_disabled(self._db, caller, request.user_id, disabled=False)
        return pb.EnableUserResponse()

    async def GetPrincipal(
        self, request: pb.GetPrincipalRequest, caller: Principal
    ) -> pb.GetPrincipalResponse:
        expire_time, _ = await keys.expiry(self._db.pool, caller.key_id)
        response = pb.GetPrincipalResponse(principal=caller)
        if expire_time:
            response.expire_time.FromDatetime(expire_time)
        return response


async def issue(
    db: Database, conn: Connection, key: pb.Key, maker: Principal
) -> pb.CreateKeyResponse:
    stored, secret = await keys.create(conn, key)
    await audit.record(db, conn, _entry(maker, "key.create", stored))
    return pb.CreateKeyResponse(key=stored, secret=secret)


async def set_disabled(db: Database, caller: Principal, user_id: str, *, disabled: bool) -> None:
    checks.user_id("user_id", user_id)
    change, action = (users.disable, "user.disable") if disabled else (users.enable, "user.enable")
    async with db.transaction() as conn:
        if await change(conn, user_id):
            await audit.record(db, conn, audit.Entry(caller, action, user_id=user_id))


def _alone(caller: Principal) -> Principal:
    """A key's records are its own user's, whichever user the call named."""
    return Principal(role=caller.role, key_id=caller.key_id)


def _entry(caller: Principal, action: str, key: pb.Key) -> audit.Entry:
    details = {"role": Role.Name(key.role).removeprefix("ROLE_").lower()}
    return audit.Entry(_alone(caller), action, key.id, user_id=key.user_id, details=details)
