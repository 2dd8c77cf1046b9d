"""Signs and reads grants.

    grant   = "shg_" payload "." mac
    payload = base64url(GrantClaims)
    mac     = base64url(HMAC-SHA256(key, the ASCII text before the dot))

Neither part is padded. There is no header, algorithm or key id for a forger to choose. The mac is
compared as text, in constant time, before anything is parsed, so a grant has one spelling.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from hmac import compare_digest

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from google.protobuf.message import DecodeError

from smallhours.grants.v1.grants_pb2 import GrantClaims
from smallhours.service.callers import GRANT_PREFIX
from smallhours.service.checks import MAX_ID, is_uuid

MIN_KEY_BYTES = 32
MAX_LENGTH = 2048

_PREFIX = GRANT_PREFIX.encode()
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")


class Ring:
    """The first key signs, and a grant signed by any of them is read."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        if not keys or any(len(key) < MIN_KEY_BYTES for key in keys):
            raise ValueError(f"a ring needs keys of at least {MIN_KEY_BYTES} bytes")
        self._keyed = [HMAC(key, SHA256()) for key in keys]

    def sign(self, claims: GrantClaims) -> str:
        if not _is_complete(claims):
            raise ValueError("a grant needs a user, an expiry, and UUIDs for its schedule and run")
        signed = _PREFIX + _encode(claims.SerializeToString())
        return (signed + b"." + _mac(self._keyed[0], signed)).decode()

    def read(self, token: str) -> GrantClaims | None:
        """The claims, expired or not. None for anything else, with no hint of what was wrong."""
        if len(token) > MAX_LENGTH or not token.isascii() or not token.startswith(GRANT_PREFIX):
            return None
        signed, _, mac = token.encode().partition(b".")
        for keyed in self._keyed:
            if compare_digest(_mac(keyed, signed), mac):
                return _parse(signed[len(_PREFIX) :])
        return None


def _mac(keyed: HMAC, signed: bytes) -> bytes:
    # A copy skips hashing the key again.
    mac = keyed.copy()
    mac.update(signed)
    return _encode(mac.finalize())


def _encode(data: bytes) -> bytes:
    return b2a_base64(data).translate(_TO_URL, b"=\n")


def _parse(payload: bytes) -> GrantClaims | None:
    try:
        claims = GrantClaims.FromString(a2b_base64(payload.translate(_FROM_URL) + b"=="))
    except (ValueError, DecodeError):
        return None
    return claims if _is_complete(claims) else None


def _is_complete(claims: GrantClaims) -> bool:
    user_id = claims.user_id
    return (
        0 < len(user_id) <= MAX_ID
        and "\0" not in user_id
        and claims.expire_time > 0
        and is_uuid(claims.schedule_id)
        and is_uuid(claims.run_id)
    )
