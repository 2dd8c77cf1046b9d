"""Who is signed in. A cookie holds only a random token: the key stays in this process's memory."""

import hashlib
import secrets
from dataclasses import dataclass, field

from smallhours.client import Client

LIFETIME_SECONDS = 12 * 3600
LINK_SECONDS = 3600
MOST_PER_KEY_AND_USER = 20
MOST = 10_000


@dataclass(frozen=True)
class Notice:
    """What the next page says of the last action."""

    text: str
    failed: bool = False


@dataclass
class Session:
    client: Client
    key: str = field(repr=False)
    key_id: str
    user_id: str
    admin: bool
    started: float
    csrf_token: str = field(default_factory=secrets.token_urlsafe, repr=False)
    notice: Notice | None = None


class Sessions:
    def __init__(self) -> None:
        # By digest, so that the time a lookup takes says nothing of a token. Oldest first.
        self._open: dict[bytes, Session] = {}
        self._links: dict[bytes, tuple[tuple[str, str], float]] = {}

    def open(self, session: Session) -> str:
        same = [
            digest
            for digest, other in self._open.items()
            if (other.key_id, other.user_id) == (session.key_id, session.user_id)
        ]
        # Signing in over and over pushes out one's own sessions, not other people's.
        if len(same) >= MOST_PER_KEY_AND_USER:
            del self._open[same[0]]
        elif len(self._open) >= MOST:
            del self._open[next(iter(self._open))]
        token = secrets.token_urlsafe()
        self._open[_digest(token)] = session
        return token

    def find(self, token: str, now: float) -> Session | None:
        session = self._open.get(_digest(token))
        if session and now - session.started >= LIFETIME_SECONDS:
            self.close(token)
            return None
        return session

    def close(self, token: str) -> None:
        self._open.pop(_digest(token), None)

    def make_link(self, key: str, user: str, now: float) -> str:
        token = secrets.token_urlsafe()
        self._links[_digest(token)] = (key, user), now + LINK_SECONDS
        return token

    def find_link(self, token: str, now: float) -> tuple[str, str] | None:
        """The key and the user that it signs in as."""
        credentials, expires = self._links.get(_digest(token), (None, 0.0))
        return credentials if now < expires else None

    def spend_link(self, token: str) -> bool:
        """False if someone else was first."""
        return self._links.pop(_digest(token), None) is not None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
