"""Flattens very deep markup, as browsers do, because HTML parsing is quadratic in the depth."""

import re
from collections import Counter

MAX_DEPTH = 200
# With fewer tags than this even the worst nesting parses in milliseconds.
_FEW_TAGS = 4_000

_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/>]*+)[^>]*+>?",
    re.DOTALL | re.IGNORECASE,
)
_NEVER_NESTS = re.compile(
    "area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr"
    "|p|li|dt|dd|tr|td|th|option|path|circle|rect|line|use|stop|polygon"
)


def flatten(html: str) -> str:
    """Turn every tag below MAX_DEPTH into a line break. No text is lost."""
    if html.count("<") < _FEW_TAGS:
        return html
    stack: list[str] = []
    open_tags: Counter[str] = Counter()

    def rewrite(token: re.Match[str]) -> str:
        name = (token[3] or "").lower()
        depth = len(stack)
        if not name or _NEVER_NESTS.fullmatch(name):
            return token[0]
        if not token[2]:
            stack.append(name)
            open_tags[name] += 1
            depth += 1
        elif open_tags[name]:
            while (closed := stack.pop()) != name:
                open_tags[closed] -= 1
            open_tags[name] -= 1
            depth = len(stack) + 1
        return token[0] if depth <= MAX_DEPTH else "<br>"

    return _TOKEN.sub(rewrite, html)
