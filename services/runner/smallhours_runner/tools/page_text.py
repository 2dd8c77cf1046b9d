"""A fetched page as text for a model.

It builds no tree: an HTML parser's time is quadratic in the depth of a page that anyone can write.
"""

import asyncio
import html
import re

from smallhours.tool_definition import ToolError
from smallhours_runner.tools import net

_TEXT_TYPES = re.compile(r"^text/|json|xml|javascript|yaml|^$")
# Each branch also matches when it is never closed, so no part of the page is scanned twice.
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)"
    r"|<(script|style)\b.*?(?:</\1[^>]*+>?|\Z)"
    r'|<(?P<name>/?[a-z!?][^\s/>]*+)(?P<attributes>(?:=\s*+"[^"]*+"?|[^>])*+)>?',
    re.DOTALL | re.IGNORECASE,
)
_HREF = re.compile(r"""\shref=["']?([^\s"'#][^\s"']*)""", re.IGNORECASE)
_BLOCK = re.compile("/?(p|div|br|li|tr|h[1-6]|section|article|title|dt|dd|pre|button|option)")


async def read(reply: net.Response) -> str:
    kind = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if not _TEXT_TYPES.search(kind):
        raise ToolError(f"That is not text, but {kind[:100]} of {len(reply.body):,} bytes.")
    return await asyncio.to_thread(from_html, reply.text()) if "html" in kind else reply.text()


def from_html(page: str) -> str:
    """The visible text, with each link's target after it."""
    target = ""

    def rewrite(markup: re.Match[str]) -> str:
        nonlocal target
        name = (markup["name"] or "").lower()
        if name == "a":
            href = _HREF.search(markup["attributes"])
            target = f" ({href[1]}) " if href else ""
        elif name == "/a":
            closing, target = target, ""
            return closing
        return "\n" if _BLOCK.fullmatch(name) else " | " if name in ("/td", "/th") else ""

    text = _MARKUP.sub(rewrite, page)
    # int() refuses a very long number, and no character has one.
    text = html.unescape(re.sub(r"&#[0-9]{10,}", "\ufffd", text))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
