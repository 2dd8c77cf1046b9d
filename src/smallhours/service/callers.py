"""Resolves a call's credential to a principal."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import grpc

from smallhours import errors, transport
from smallhours.grants.v1 import grants_pb2, grants_pb2_grpc, keys_pb2, keys_pb2_grpc
from smallhours.service import checks, peers
from smallhours.type.v1 import access_pb2
from smallhours.type.v1.access_pb2 import Principal

GRANT_PREFIX = "shg_"
# An answer is reused this long. With a stream's own recheck, revoking takes under 5 seconds.
FRESH_SECONDS = 2.0

# From a key or grant, and the user that the call names, to a principal. Raises Unauthenticated.
Resolve = Callable[[str, str], Awaitable[Principal]]
Headers = Mapping[str, str | bytes]


class Callers:
    """`secrets` are the shared secrets that this service accepts, by the role that each proves."""

    def __init__(
        self, resolve: Resolve, secrets: Mapping[access_pb2.Role.ValueType, Sequence[str]]
    ):
        self._resolve = resolve
        self._secrets = [(s.encode(), role) for role, ring in secrets.items() for s in ring]

    async def identify(self, headers: Headers) -> Principal:
        scheme, _, token = _header(headers, "authorization").strip().partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise errors.Unauthenticated(
                "CREDENTIAL_MISSING", "Send a key in the header `authorization: Bearer KEY`."
            )
        if len(token) > 2048 or not (token.isascii() and token.isprintable()):
            raise errors.Unauthenticated("CREDENTIAL_INVALID", "That is not a key or a grant.")
        if user_id := _header(headers, transport.USER_HEADER):
            checks.user_id(transport.USER_HEADER, user_id)
        for secret, role in self._secrets:
            if hmac.compare_digest(token.encode(), secret):
                return _runner(headers) if role == access_pb2.ROLE_RUNNER else Principal(role=role)
        caller = await self._resolve(token, user_id)
        if user_id and user_id != caller.user_id:
            raise errors.PermissionDenied(
                "OTHER_USER", "Only an admin or service key can act for another user."
            )
        return caller


def _header(headers: Headers, name: str) -> str:
    value = headers.get(name) or headers.get(f"{name}-bin", "")
    return value if isinstance(value, str) else value.decode(errors="replace")


def _runner(headers: Headers) -> Principal:
    def need(name: str) -> str:
        return checks.user_id(name, _header(headers, name))

    return Principal(
        role=access_pb2.ROLE_RUNNER,
        user_id=need(transport.USER_HEADER),
        run_id=need(transport.RUN_HEADER),
        agent_id=need(transport.AGENT_HEADER),
        channel_id=need(transport.CHANNEL_HEADER),
    )


def of_grant(claims: grants_pb2.GrantClaims) -> Principal:
    return Principal(
        role=access_pb2.ROLE_GRANT,
        user_id=claims.user_id,
        schedule_id=claims.schedule_id,
        run_id=claims.run_id,
        purchased_credits_only=True,
    )


def require_enabled(caller: Principal) -> None:
    """For calls that start something. Reading and tidying up for a disabled user stay open."""
    if caller.user_disabled:
        raise errors.PermissionDenied("USER_DISABLED", "This user is disabled.")


class AskGrants:
    """A `Resolve` that asks the grants service. If it cannot be reached, nobody gets in."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel
        self._keys = keys_pb2_grpc.KeyServiceStub(channel)
        self._grants = grants_pb2_grpc.GrantServiceStub(channel)
        self._answers: dict[tuple[str, str], asyncio.Task[tuple[Principal, float]]] = {}
        self._stale_at = 0.0

    async def __call__(self, token: str, user_id: str) -> Principal:
        if (now := time.monotonic()) >= self._stale_at:
            self._answers, self._stale_at = {}, now + FRESH_SECONDS
        answers, key = self._answers, (token, user_id)
        if not (task := answers.get(key)):
            task = answers[key] = asyncio.create_task(self._ask(token, user_id))
            # Only a yes is remembered.
            task.add_done_callback(lambda t: (t.cancelled() or t.exception()) and answers.pop(key))
        caller, expire_time = task.result() if task.done() else await asyncio.shield(task)
        if time.time() >= expire_time:
            raise errors.Unauthenticated("CREDENTIAL_EXPIRED", "This credential has expired.")
        return caller

    async def _ask(self, token: str, user_id: str) -> tuple[Principal, float]:
        try:
            if token.startswith(GRANT_PREFIX):
                request = grants_pb2.VerifyGrantRequest(token=token)
                claims = (await self._grants.VerifyGrant(request, **self._briefly())).claims
                return of_grant(claims), claims.expire_time
            named = [transport.header(transport.USER_HEADER, user_id)] if user_id else []
            reply = await self._keys.GetPrincipal(
                keys_pb2.GetPrincipalRequest(), **self._briefly(token, *named)
            )
        except grpc.aio.AioRpcError as failure:
            error = errors.from_rpc(failure)
            refusals = errors.Unauthenticated, errors.PermissionDenied, errors.ResourceExhausted
            if isinstance(error, refusals):
                raise error from None
            raise errors.Unavailable(
                "GRANTS_UNAVAILABLE", "The grants service cannot check credentials now. Try again."
            ) from None
        return reply.principal, reply.expire_time.seconds or float("inf")

    def _briefly(self, token: str = "", *headers: tuple[str, str | bytes]) -> dict[str, Any]:
        options = dict(peers.options(token, *headers))
        if self._channel.get_state() == grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            # Grants may be back already, with the next attempt to connect a second away.
            return options | {"timeout": 2.0, "wait_for_ready": True}
        # A slower answer could be older than the promise on revoking allows.
        return options | {"timeout": 4.0}
