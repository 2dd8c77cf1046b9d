"""Keeps the credentials that a remote agent was sent out of what it sends back."""

from collections.abc import Callable

from smallhours_runner.tools import values


class Hider:
    def __init__(self, *secrets: str) -> None:
        self.secrets = [secret for secret in secrets if secret]

    def __call__(self, text: str) -> str:
        """The text, fit to store. Hide before cutting, or half a secret stays."""
        return values.without(values.storable(text), *self.secrets)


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
        safe = min((_where_begun(secret, text) for secret in self._hide.secrets), default=len(text))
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
