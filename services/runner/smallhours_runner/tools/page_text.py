"""A fetched page as text for a model."""

import asyncio
import re

from selectolax.lexbor import LexborHTMLParser

from smallhours.tool_definition import ToolError
from smallhours_runner.tools import net

_TEXT_TYPES = re.compile(r"^text/|json|xml|javascript|yaml|^$")
_BLOCKS = "p,div,br,li,tr,h1,h2,h3,h4,h5,h6,section,article,title,dt,dd,pre"


async def read(reply: net.Response) -> str:
    kind = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if not _TEXT_TYPES.search(kind):
        raise ToolError(f"That is not text, but {kind[:100]} of {len(reply.body):,} bytes.")
    return await asyncio.to_thread(from_html, reply.text()) if "html" in kind else reply.text()


def from_html(html: str) -> str:
    """The visible text, with each link's target after it."""
    tree = LexborHTMLParser(html)
    tree.strip_tags(["script", "style", "template", "svg"])
    for link in tree.css("a[href]:not([href^='#'])"):
        link.insert_after(f" ({link.attributes['href']})")
    for cell in tree.css("td,th"):
        cell.insert_after(" | ")
    for block in tree.css(_BLOCKS):
        block.insert_after("\n")
    lines = (" ".join(line.split()) for line in (tree.root.text() if tree.root else "").split("\n"))
    return "\n".join(filter(None, lines))
