"""Keyset paging. A token holds the last row's sort key and a digest of the request's filters.

It is not signed: every query is scoped to its caller, so a forged token can only move the start.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from smallhours.service import checks

T = TypeVar("T")

DEFAULT_SIZE = 50
MAX_SIZE = 1000
# Under the 4 MB that gRPC clients accept by default, with room for one more large row.
MAX_BYTES = 2_000_000


def page_size(requested: int) -> int:
    if requested < 0:
        raise checks.invalid("page_size", "must not be negative")
    return min(requested, MAX_SIZE) or DEFAULT_SIZE


class Page:
    """`kinds` are the sort key's types: int, str, UUID or datetime.

    Fetch `limit` rows beyond `after` (empty on the first page), then `cut` them.
    """

    def __init__(self, request: Any, *kinds: type) -> None:
        self.size = page_size(request.page_size)
        self.limit = self.size + 1
        filters = type(request)()
        filters.CopyFrom(request)
        filters.page_size, filters.page_token = 0, ""
        self._digest = hashlib.sha256(filters.SerializeToString(deterministic=True)).hexdigest()[:8]
        self.after = self._read(request.page_token, kinds) if request.page_token else ()

    def cut(
        self,
        rows: Sequence[T],
        key: Callable[[T], Sequence[object]],
        weigh: Callable[[T], int] | None = None,
    ) -> tuple[Sequence[T], str]:
        """This page's rows, and the next token. `weigh` gives a row's size in bytes."""
        kept = min(len(rows), self.size)
        if weigh:
            total = 0
            for position in range(kept):
                if (total := total + weigh(rows[position])) > MAX_BYTES:
                    kept = position + 1
                    break
        if kept == len(rows):
            return rows, ""
        token = json.dumps([self._digest, *map(str, key(rows[kept - 1]))])
        return rows[:kept], base64.urlsafe_b64encode(token.encode()).decode()

    def _read(self, token: str, kinds: Sequence[type]) -> tuple[Any, ...]:
        try:
            digest, *parts = json.loads(base64.urlsafe_b64decode(token[:8000]))
            if digest == self._digest:
                return tuple(_part(*pair) for pair in zip(kinds, parts, strict=True))
        except (ValueError, TypeError, RecursionError):
            pass
        raise checks.invalid("page_token", "is not from a call with these same filters")


def _part(kind: type, text: object) -> object:
    if not isinstance(text, str) or b"\0" in text.encode():
        raise ValueError
    if kind is datetime:
        time = datetime.fromisoformat(text)
        if not time.tzinfo or not 1970 <= time.year <= 9000:
            raise ValueError
        return time
    if kind is int and not -(2**63) < int(text) < 2**63:
        raise ValueError
    return UUID(text) if kind is UUID else kind(text)
