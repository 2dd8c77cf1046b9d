"""Encrypts the secrets that a service must be able to read back.

The format is a 12-byte nonce, then AES-256-GCM. `purpose` is authenticated and not stored, so a
value copied to another row does not decrypt. The first key encrypts, and each is tried in turn.
"""

import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_NONCE = 12


class Undecryptable(Exception):
    """No key of the ring opens this value: the key that sealed it was dropped too soon."""


class Cipher:
    def __init__(self, ring: Sequence[bytes]) -> None:
        # Derived, so that a ring which also signs is never used for two things.
        self._keys = [
            AESGCM(HKDF(hashes.SHA256(), 32, None, b"smallhours at rest").derive(key))
            for key in ring
        ]

    def seal(self, plain: bytes, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._keys[0].encrypt(nonce, plain, purpose.encode())

    def open(self, sealed: bytes, purpose: str) -> bytes:
        return self._open(sealed, purpose)[0]

    def reseal(self, sealed: bytes, purpose: str) -> bytes | None:
        """The value under the first key, or None if it already is."""
        plain, position = self._open(sealed, purpose)
        return self.seal(plain, purpose) if position else None

    def _open(self, sealed: bytes, purpose: str) -> tuple[bytes, int]:
        for position, key in enumerate(self._keys):
            try:
                return key.decrypt(sealed[:_NONCE], sealed[_NONCE:], purpose.encode()), position
            except InvalidTag:
                continue
        raise Undecryptable
