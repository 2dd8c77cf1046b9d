"""Keeps the credentials that a remote agent was sent out of what it sends back."""

import string
from collections.abc import Callable

from smallhours_runner.tools import values

_IN_A_SPELLING = string.ascii_letters + string.digits + string.punctuation
# The most characters that one of a token's takes when escaped, as JSON inside JSON.
_LONGEST_ESCAPE = 8


class Hider:
    def __init__(self, *secrets: str) -> None:
        self.secrets = [secret for secret in secrets if secret]

    def __call__(self, text: str) -> str:
        """The text, fit to store. Hide before cutting, or half a secret stays."""
        return values.without(values.storable(text), *self.secrets)

    def surely_clear(self, text: str) -> int:
        """How much of the text cannot be the start of a secret, whatever follows."""
        starts = [_where_begun(secret, text) for secret in self.secrets]
        if any(map(values.ESCAPED.search, self.secrets)):
            tail = text[-_LONGEST_ESCAPE * max(map(len, self.secrets)) :]
            starts.append(len(text) - len(tail) + len(tail.rstrip(_IN_A_SPELLING)))
        return min(starts, default=len(text))


class Speech:
    """Passes text on as it comes, less any ending that the next piece could make a secret of."""

    def __init__(self, hide: Hider, emit: Callable[[str], None]) -> None:
        self._hide, self._emit = hide, emit
        self._held = ""

    def say(self, piece: str) -> None:
        text = self._held + piece
        # JavaScript servers can part a piece between the two halves of an emoji.
        half = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        text = self._hide(text.removesuffix(half))
        safe = self._hide.surely_clear(text)
        self._held = text[safe:] + half
        self._emit(text[:safe])

    def flush(self) -> None:
        self._emit(self._held)
        self._held = ""


def _where_begun(secret: str, text: str) -> int:
    """Where the longest ending of the text that the secret begins with starts."""
    at = text.find(secret[0], max(len(text) - len(secret), 0))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[0], at + 1)
    return len(text) if at < 0 else at
