"""Makes what models and tool servers send fit for PostgreSQL and protobuf."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from google.protobuf.struct_pb2 import Struct

# Protobuf parsers stop at 100 levels, and each level of JSON takes three.
_DEEPEST = 24
# Those of a secret's characters that JSON and URL encoders may escape.
ESCAPED = re.compile(r"([+/=~])")


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and UTF-8 has no lone surrogates."""
    return _encodable(text).replace("\0", "")


def _encodable(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Cut short: {len(text) - limit:,} more characters.]"


def to_struct(value: Mapping[str, Any]) -> Struct:
    """For showing. What a Struct cannot hold exactly is shown as its JSON text.

    NUL stays: without it one key could cover another, and an approval show the wrong value.
    """
    struct = Struct()
    struct.update(_fit(value, _DEEPEST))
    return struct


def _fit(value: Any, levels: int) -> Any:
    if isinstance(value, str):
        return _encodable(value)
    if isinstance(value, Mapping) and levels:
        return {_encodable(key): _fit(item, levels - 1) for key, item in value.items()}
    if isinstance(value, list) and levels:
        return [_fit(item, levels - 1) for item in value]
    if value is None or (isinstance(value, int | float) and abs(value) <= 2**53):
        return value
    return json.dumps(value)


def without(text: str, *secrets: str) -> str:
    """Servers quote what they were sent, credentials included."""
    for secret in filter(None, secrets):
        if ESCAPED.search(secret):
            text = _spellings(secret).sub("[hidden]", text)
        text = text.replace(secret, "[hidden]")
    return text


@lru_cache(maxsize=512)
def _spellings(secret: str) -> re.Pattern[str]:
    """What is quoted may be JSON or a URL, and parsing it would undo any escapes."""
    parts = [re.escape(part) for part in ESCAPED.split(secret)]
    for n, character in enumerate(ESCAPED.findall(secret)):
        plain, code = re.escape(character), f"(?i:{ord(character):x})"
        # A whole run of backslashes, since JSON inside JSON doubles them.
        parts[2 * n + 1] = rf"(?:{plain}|%{code}|(?<!\\)\\+(?:{plain}|u00{code}))"
    return re.compile("".join(parts))


def last_within(texts: list[str], limit: int) -> list[str]:
    """As many from the end as fit in that many characters."""
    kept = 0
    for text in reversed(texts):
        if (limit := limit - len(text)) < 0:
            break
        kept += 1
    return texts[len(texts) - kept :]
