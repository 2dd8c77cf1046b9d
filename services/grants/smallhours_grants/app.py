"""Puts the grants service together."""

from pathlib import Path

from smallhours import settings
from smallhours.grants.v1 import audit_pb2, grants_pb2, keys_pb2
from smallhours.service import callers, lifecycle
from smallhours.service.audit import AuditHandlers
from smallhours.service.cipher import Cipher
from smallhours.service.db import Database
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, ROLE_SCHEDULER, Principal
from smallhours_grants import keys, revocations
from smallhours_grants.grant_service import GrantHandlers
from smallhours_grants.key_service import KeyHandlers, issue
from smallhours_grants.ring import Ring
from smallhours_grants.settings import GRANT_KEYS

MIGRATIONS = Path(__file__).parent / "migrations"


async def build(service: lifecycle.Service) -> None:
    db, env = service.db, service.env
    ring = GRANT_KEYS(env)
    grants = GrantHandlers(db, Ring(ring))

    async def resolve(token: str, user_id: str) -> Principal:
        if token.startswith(callers.GRANT_PREFIX):
            return callers.of_grant(await grants.live_claims(token))
        return await keys.resolve(db.pool, token, user_id)

    service.serve(
        settings.GRANTS_ADDR(env),
        callers.Callers(resolve, {ROLE_SCHEDULER: settings.MINT_SECRET(env)}),
        {
            grants_pb2.DESCRIPTOR.services_by_name["GrantService"]: grants,
            keys_pb2.DESCRIPTOR.services_by_name["KeyService"]: KeyHandlers(db, Cipher(ring)),
            audit_pb2.DESCRIPTOR.services_by_name["AuditService"]: AuditHandlers(
                db, audit_pb2.ListAuditEntriesResponse
            ),
        },
    )
    service.repeat("retention", lambda: revocations.expire(db.pool), 300)


async def admin_key(db: Database) -> str:
    """The secret of a new admin key. Whoever can reach the database needs no other credential."""
    key = keys_pb2.Key(name="made with admin-key", role=ROLE_ADMIN)
    async with db.transaction() as conn:
        return (await issue(db, conn, key, Principal())).secret
