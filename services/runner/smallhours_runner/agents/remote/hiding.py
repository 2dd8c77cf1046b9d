"""Keeps the credentials that a remote agent was sent out of what it sends back."""

import re
import string
from collections.abc import Callable

from smallhours_runner.tools import values

# Those of a token's characters that JSON and URL encoders may escape.
_ESCAPED = re.compile(r"([+/=~])")
_IN_A_SPELLING = string.ascii_letters + string.digits + string.punctuation
# The most characters that one of a token's takes when escaped, as JSON inside JSON.
_LONGEST_ESCAPE = 8


class Hider:
    def __init__(self, *secrets: str) -> None:
        self.secrets = [secret for secret in secrets if secret]
        self._spellings = [_spellings(secret) for secret in secrets if _ESCAPED.search(secret)]

    def __call__(self, text: str) -> str:
        """The text, fit to store. Hide before cutting, or half a secret stays."""
        text = values.storable(text)
        for spellings in self._spellings:
            text = spellings.sub("[hidden]", text)
        return values.without(text, *self.secrets)

    def surely_clear(self, text: str) -> int:
        """How much of the text cannot be the start of a secret, whatever follows."""
        starts = [_where_begun(secret, text) for secret in self.secrets]
        if self._spellings:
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


def _spellings(secret: str) -> re.Pattern[str]:
    """Tool arguments are hidden as JSON text, and parsing them would undo any escapes."""
    parts = [re.escape(part) for part in _ESCAPED.split(secret)]
    for n, character in enumerate(_ESCAPED.findall(secret)):
        plain, code = re.escape(character), f"(?i:{ord(character):x})"
        # A whole run of backslashes, since JSON inside JSON doubles them.
        parts[2 * n + 1] = rf"(?:{plain}|%{code}|(?<!\\)\\+(?:{plain}|u00{code}))"
    return re.compile("".join(parts))


def _where_begun(secret: str, text: str) -> int:
    """Where the longest ending of the text that the secret begins with starts."""
    at = text.find(secret[0], max(len(text) - len(secret), 0))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[0], at + 1)
    return len(text) if at < 0 else at
