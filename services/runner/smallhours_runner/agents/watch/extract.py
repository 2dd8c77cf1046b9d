"""Turns HTML into lines of text. Markup, links and scripts are dropped here, with their noise."""

import json
import re
from typing import Any, NamedTuple

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode, SelectolaxError

from . import icons, nesting, outline
from .outline import Part
from .page import PRICE, Line, Unreadable, Zone


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_INLINE = _tags(
    "a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark nobr q s samp small span"
    " strike strong sub sup time tt u var wbr"
)
_SKIPPED = _tags(
    "-comment script style svg template iframe canvas video audio object img picture input"
    " textarea link meta title rt"
)
_STRUCK = _tags("del s strike")
_LISTS = _tags("ul ol select tbody table")
_RANKS = {f"h{rank}": rank for rank in range(1, 7)} | dict.fromkeys(
    ("dt", "summary", "caption", "legend"), outline.MINOR_HEADING
)
_ROW_LENGTH = 600
_CHIP = re.compile(r"\b(?:tag|chip|pill)\b")
_STARS = re.compile(r"\d{1,3}(?:,\d{3}|(?:\.\d)?[kK])")
_CENTS = re.compile(r"\d\d")

# Consent boxes come and go with the visitor's country; spam traps are renamed on each fetch.
_WIDGETS = (
    "[id*=cookie i], [class*=cookie i], [id*=consent i], [class*=consent i], [class*=honeypot i],"
    " [class*=validation_container], [class*=material-icons], [class*=material-symbols],"
    " a[href*='//github.com/']"
)
_CONSENT_WORDS = ("banner", "consent", "notice", "popup", "bar", "modal", "dialog")
_WIDGET_LENGTH = 1_500
_MENUS = "nav, aside, [role=navigation], [role=banner], .navbar, [class*=announcement]"
_FOOTERS = "footer, [role=contentinfo], #footer, .footer"
_APP_ROOTS = "#root, #app, #__next, #__nuxt, #___gatsby, app-root, [data-reactroot], main"
_PRICE_KEYS = {"price": "", "lowPrice": "from ", "highPrice": "up to "}


class Page(NamedTuple):
    """`lines` is the whole page and `selected` the part that is watched."""

    lines: list[Line]
    selected: list[Line]
    headline: str = ""
    has_scripts: bool = False
    has_empty_app: bool = False
    has_password: bool = False


def extract_text(text: str) -> Page:
    lines = [Line(_tidy(row)) for row in text.splitlines() if row.strip()]
    return Page(lines, lines)


def extract(html: str, selector: str = "") -> Page:
    try:
        tree = LexborHTMLParser(nesting.flatten(html), options=LexborDocumentOptions.WO_EVENTS)
    except SelectolaxError:  # HTML has no syntax errors, so this is the memory limit.
        raise Unreadable("it takes too much memory to read") from None
    for widget in reversed(tree.css(_WIDGETS)):
        if not _is_widget(widget):
            continue
        if mark := icons.LIGATURES.get(widget.text(strip=True)):
            widget.replace_with(f"{mark} ")
        else:
            widget.decompose()
    title, headline = tree.css_first("title:not(svg title)"), tree.css_first("h1")
    lines = [Line(text, (), "title")] if title and (text := _tidy(title.text())) else []
    if tree.body:
        lines += _Reader(_zones(tree)).lines([tree.body])
    scripts = tree.tags("script")
    for script in scripts:
        if script.attrs.get("type") == "application/ld+json":
            lines += _structured_prices(script.text())
    app = tree.css_first(_APP_ROOTS)
    return Page(
        lines,
        _Reader({}).lines(_select(tree, selector)) if selector else lines,
        headline=_tidy(headline.text()) if headline else "",
        has_scripts=bool(scripts),
        has_empty_app=app is not None and not app.text(strip=True),
        has_password=tree.css_first("input[type=password i]") is not None,
    )


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _is_chip(node: LexborNode) -> bool:
    return _CHIP.search(node.attrs.get("class") or "") is not None


def _is_widget(node: LexborNode) -> bool:
    if node.tag == "a" and "//github.com/" in (node.attrs.get("href") or ""):
        return _STARS.fullmatch(node.text(strip=True)) is not None
    names = f"{node.id} {node.attrs.get('class')}".lower()
    if node.tag in ("html", "body", "main") or len(node.text()) > _WIDGET_LENGTH:
        return False
    if "cookie" in names or "consent" in names:
        return any(word in names for word in _CONSENT_WORDS) and "cookie" in node.text().lower()
    return True


def _select(tree: LexborHTMLParser, selector: str) -> list[LexborNode]:
    try:
        matches = {node.mem_id: node for node in tree.css(selector)}
    except SelectolaxError:
        raise Unreadable("its selector is not valid CSS") from None

    def is_outermost(node: LexborNode) -> bool:
        parent = node.parent
        while parent and parent.mem_id not in matches:
            parent = parent.parent
        return parent is None

    return [node for node in matches.values() if is_outermost(node)]


def _zones(tree: LexborHTMLParser) -> dict[int, Zone]:
    zones: dict[int, Zone] = {
        node.mem_id: "menu"
        for node in tree.css(_MENUS)
        if node.tag != "body" and not node.css_first("main, h1")
    }
    # Cards have headers and footers too; the site's own are the first and the last.
    header = tree.css_first("header:not(main *, article *, section *)")
    if header and not header.css_first("h1, h2, h3"):
        zones[header.mem_id] = "menu"
    footers = tree.css(f":is({_FOOTERS}):not(:is({_FOOTERS}, article, blockquote) *)")
    if footers:
        zones[footers[-1].mem_id] = "footer"
    return zones


class _Reader:
    """One pass over the elements. `run` gathers inline text until a block begins or ends."""

    def __init__(self, zones: dict[int, Zone]) -> None:
        self.zones = zones
        self.run: list[str] = []

    def lines(self, roots: list[LexborNode]) -> list[Line]:
        parts = [part for root in roots if (part := self.block(root, root.tag or "", 0))]
        return outline.lines_of(outline.group(parts, is_list=True)) if parts else []

    def block(self, node: LexborNode, tag: str, depth: int) -> Part | None:
        if tag == "tr" and (row := self.row(node, depth)):
            return row
        parts: list[Part] = []
        # A tick adds nothing to being listed, but a cross takes it back.
        if tag == "li" and icons.opening_mark(node) == icons.CROSS:
            self.run.append(f"{icons.CROSS} ")
        self.children(node, parts, depth)
        if self.run:
            self.end_line(parts)
        if not parts:
            # Feature tables are often grids of divs.
            return Part(mark) if tag == "div" and (mark := icons.opening_mark(node)) else None
        if tag in _RANKS and all(part.text for part in parts):
            return outline.heading(" ".join(part.text for part in parts), _RANKS[tag])
        whole = parts[0] if len(parts) == 1 else outline.group(parts, tag in _LISTS)
        if node.mem_id in self.zones:
            whole.zone = self.zones[node.mem_id]
        return whole

    def children(self, node: LexborNode, parts: list[Part], depth: int) -> None:
        run = self.run
        if depth > nesting.MAX_DEPTH:
            for text in node.text(separator="\0").split("\0"):
                run.append(text)
                self.end_line(parts)
            return
        previous = ""
        for child in node.iter(include_text=True):
            tag = child.tag or ""
            if tag == "-text":
                text = child.text_content or ""
                if not text.isspace():
                    run.append(text)
                    previous = ""
                elif run:
                    run.append(" ")
            elif tag in _INLINE:
                if tag == "sup" and self.are_cents(child):
                    run.append(".")
                elif tag == previous and (tag == "a" or _is_chip(child)):
                    self.end_line(parts)  # Links side by side are a menu, not a sentence.
                elif previous and run and run[-1][-1:].isalnum():
                    run.append(" ")
                if tag in _STRUCK and (text := child.text().strip()):
                    run.append(f" ~~{text}~~ ")
                else:
                    self.children(child, parts, depth + 1)
                previous = tag
            elif tag not in _SKIPPED:
                if run:
                    self.end_line(parts)
                if part := self.block(child, tag, depth + 1):
                    parts.append(part)
            elif tag == "input" and child.attrs.get("type") in ("submit", "button"):
                self.end_line(parts)
                run.append(child.attrs.get("value") or "")
                self.end_line(parts)

    def are_cents(self, raised: LexborNode) -> bool:
        """Shops write $19.99 as $19 with a small 99, which must not read as $1999."""
        lead = "".join(self.run[-3:])[-20:]
        return bool(_CENTS.fullmatch(raised.text()) and lead[-1:].isdigit() and PRICE.search(lead))

    def end_line(self, parts: list[Part]) -> None:
        if text := " ".join("".join(self.run).split()):
            parts.append(Part(text))
        self.run.clear()

    def row(self, node: LexborNode, depth: int) -> Part | None:
        """A row of data as one line, so that a value stays with its name and in its column."""
        if node.css_first("table") or len(_tidy(node.text())) > _ROW_LENGTH:
            return None
        cells = [cell for cell in node.iter() if cell.tag in ("td", "th")]
        texts = [self.cell(cell, depth + 1) for cell in cells]
        if len(texts) < 2 or not any(texts):
            return None
        text = _tidy(" | ".join(texts))
        if all(cell.tag == "th" for cell in cells):
            return Part(text, outline.MINOR_HEADING + 1)
        return Part(text)

    def cell(self, node: LexborNode, depth: int) -> str:
        if part := self.block(node, "td", depth):
            text = part.text or " ".join(line.text for line in outline.lines_of(part))
            return icons.TICK if text in ("•", "·") else text
        return icons.describe(node)


def _structured_prices(source: str) -> list[Line]:
    """The prices in a JSON-LD script, each under the names of the things that hold it."""
    try:
        data = json.loads(source, parse_float=str, parse_int=str, strict=False)
    except (ValueError, RecursionError):
        return []
    lines = []
    pending: list[tuple[Any, tuple[str, ...]]] = [(data, ())]
    while pending:
        item, path = pending.pop()
        if isinstance(item, dict):
            if isinstance(name := item.get("name") or item.get("sku"), str):
                path = (*path[-1:], _tidy(name)[:80])
            currency = item.get("priceCurrency") or ""
            lines += [
                Line(_tidy(f"{prefix}{item[key]} {currency}"), path, "data")
                for key, prefix in _PRICE_KEYS.items()
                if isinstance(item.get(key), str) and item[key].strip()
            ]
            item = list(item.values())
        if isinstance(item, list):
            pending += [(child, path) for child in reversed(item)]
    return lines
