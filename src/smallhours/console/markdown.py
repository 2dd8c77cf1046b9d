"""Markdown that nobody vouches for: its text stays text, and nothing loads from outside."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

# Longer text is shown as it was written, which takes no time.
MOST_CHARACTERS = 200_000
_DEEPEST = 20


class _TooElaborate(Exception):
    pass


class _Blocks(list[Token]):
    """Stops the parser before it drops what follows its deepest level, or pads out short table
    rows into far more cells than the text has characters."""

    def __init__(self, text: str) -> None:
        self._most = 100 + 2 * len(text)

    def append(self, token: Token) -> None:
        if token.level >= _DEEPEST - 1 or len(self) >= self._most:
            raise _TooElaborate
        super().append(token)


def render(text: str) -> Markup:
    if len(text) > MOST_CHARACTERS:
        return plain(text)
    try:
        tokens = _parser.parse(text)
    except _TooElaborate:
        return plain(text)
    for token in tokens:
        _restyle(token)
    return Markup(_parser.renderer.render(tokens, _parser.options, {}))


def plain(text: str) -> Markup:
    return Markup('<pre class="plain">{}</pre>').format(text)


def with_code(text: str) -> Markup:
    """For the services' own sentences, which put commands between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _restyle(token: Token) -> None:
    if token.type in ("heading_open", "heading_close"):
        # Below the page's own headings.
        token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
    if alignment := token.attrs.pop("style", None):
        token.attrs["class"] = str(alignment).replace("text-align:", "align-")
    opened = []
    for child in token.children or ():
        if child.type == "link_open":
            opened.append(child)
        elif child.type == "link_close":
            _mark_link(opened.pop(), child)


def _mark_link(opening: Token, closing: Token) -> None:
    if not (host := _host(str(opening.attrs["href"]))):  # as in `[words]()`
        opening.tag, closing.tag, opening.attrs = "span", "span", {}
        return
    opening.attrs["rel"] = "noopener noreferrer nofollow"
    if opening.markup != "autolink":
        closing.meta["host"] = host


def _host(url: str) -> str:
    """Empty for all but web addresses: a relative link would lead into the console."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.scheme in ("http", "https") else ""


def _link_close(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """A link's words can claim anything, so its real host stands beside it."""
    host = tokens[index].meta.get("host")
    beside = f' <span class="host">({escape(host)})</span>' if host else ""
    return f"</{tokens[index].tag}>{beside}"


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_host(url))


_parser = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": _DEEPEST})
# A reference definition is a line that would vanish.
_parser.disable(["image", "reference"])
_parser.core.ruler.before("block", "limit", lambda s: setattr(s, "tokens", _Blocks(s.src)))
_parser.add_render_rule("link_close", _link_close)
_parser.add_render_rule("table_open", lambda *_: '<div class="scroll" tabindex="0"><table>\n')
_parser.add_render_rule("table_close", lambda *_: "</table></div>\n")
