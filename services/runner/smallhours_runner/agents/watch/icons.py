"""Reads the ticks and crosses of feature tables and lists, which are often pictures."""

import re
import zlib

from selectolax.lexbor import LexborNode

TICK, CROSS = "✓", "✗"
# Icon fonts that draw a word. "close" is left out: far more often it shuts a dialog.
LIGATURES = dict.fromkeys(("check", "done", "check_circle"), TICK)

_MEANINGS = {
    **dict.fromkeys(("check", "checkmark", "tick", "yes"), TICK),
    **dict.fromkeys(("x", "xmark", "times", "cross", "close", "minus", "no"), CROSS),
}
_LABELS = {
    **dict.fromkeys(("yes", "included", "available"), TICK),
    **dict.fromkeys(("no", "not included", "not available", "unavailable"), CROSS),
}
# The word ends a name or is followed by a shape or a file type: not "gap-x-2" or "no-underline".
_NAME = re.compile(
    rf"(?:^|[\s/#_-])({'|'.join(_MEANINGS)})(?=[\s.]|$|[_-](?:circle|mark|icon|lg|solid|fill))"
)
_PICTURES = ("i", "svg", "img")


def describe(cell: LexborNode) -> str:
    """What a table cell without text shows."""
    if labelled := cell.css_first("[aria-label], [alt]:not([alt=''])"):
        return labelled.attrs.get("aria-label") or labelled.attrs.get("alt") or ""
    for picture in cell.css("i, svg, img, use, span"):
        if meaning := _meaning(picture):
            return meaning
    if shapes := "".join(path.attrs.get("d") or "" for path in cell.css("path")):
        # There is no telling what is drawn, but another drawing is another answer.
        return f"(icon {zlib.crc32(shapes.encode()) % 1000})"
    return "(icon)" if cell.css_first("svg, img, i") else ""


def opening_mark(node: LexborNode, wrappers: int = 1) -> str:
    """The tick or cross that an element opens with, if any."""
    first = node.first_child
    if first and first.is_empty_text_node:
        first = first.next
    if first is None:
        return ""
    if (tag := first.tag) in _PICTURES:
        return _meaning(first)
    return opening_mark(first, wrappers - 1) if wrappers and tag == "span" else ""


def _meaning(picture: LexborNode) -> str:
    attributes = picture.attributes
    if label := _LABELS.get((attributes.get("aria-label") or attributes.get("alt") or "").lower()):
        return label
    names = " ".join(
        (attributes.get(key) or "")[-200:] for key in ("class", "src", "href", "data-icon")
    )
    found = _NAME.search(names.lower())
    return _MEANINGS[found[1]] if found else ""
