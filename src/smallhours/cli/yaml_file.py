"""YAML as a tree of text with places. Nothing is typed by its looks: the key says what it is."""

import contextlib
import difflib
import json
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

T = TypeVar("T")
MAX_DEPTH = 20
_TAB_WIDTHS = (2, 4, 8)


class Misread(Exception):
    """Lines and columns count from 0, as the parser's do."""

    def __init__(self, line: int, column: int, problem: str) -> None:
        super().__init__(problem)
        self.place = f"{line + 1}:{column + 1}"


def at(node: Any, problem: str) -> Misread:
    return Misread(node.start_mark.line, node.start_mark.column, problem)


def read(content: bytes, interpret: Callable[[Node], T]) -> T:
    lines = _lines(content)
    try:
        return interpret(_tree(lines))
    except _TabIndent as tab:
        # YAML forbids it, yet editors do it. It stands if every usual tab width that makes sense
        # of the file makes the same sense of it.
        readings = []
        for width in _TAB_WIDTHS:
            with contextlib.suppress(Misread):
                readings.append(interpret(_tree([_expanded(line, width) for line in lines])))
        if readings and all(reading == readings[0] for reading in readings):
            return readings[0]
        raise tab from None


class _TabIndent(Misread):
    pass


def _lines(content: bytes) -> list[str]:
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace").split("\n")
        problem = "This is neither UTF-8 nor UTF-16. Save the file as UTF-8."
        raise Misread(len(before) - 1, len(before[-1]), problem) from None
    # Editors add and strip spaces at the ends of lines, unseen.
    lines = [line.rstrip(" \t") for line in re.split(r"\r\n|\r|\n", text)]
    for number, line in enumerate(lines):
        if found := yaml.reader.Reader.NON_PRINTABLE.search(line):
            raise Misread(number, found.start(), f"YAML cannot hold the character {found[0]!a}.")
        if found := re.match(r"[ \t]*(-|(- )?\w+:)?\xa0", line):
            problem = "This is a no-break space, as web pages have. Use an ordinary one."
            raise Misread(number, found.end() - 1, problem)
    return lines


def _expanded(line: str, width: int) -> str:
    return re.sub(r"^[ \t]*(-[ \t]+)?", lambda indent: indent[0].expandtabs(width), line)


def _tree(lines: list[str]) -> Node:
    text = "\n".join(lines) + "\n"
    try:
        _check_events(text, lines)
        root: Node | None = yaml.compose(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _explained(error, lines) from None
    if root is None:
        raise Misread(0, 0, "The file is empty.")
    return root


def _check_events(text: str, lines: list[str]) -> None:
    """Refuses what would overflow the parser's stack, and what YAML would drop from a text."""
    depth = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise at(event, f"This is nested more than {MAX_DEPTH} deep.")
        if getattr(event, "tag", None):
            raise at(event, "A value that begins with ! needs quotes.")
        if isinstance(event, yaml.ScalarEvent) and not event.style and " " in event.value:
            end: Any = event.end_mark
            if re.compile(r" #\w").match(lines[end.line], end.column):
                problem = "YAML drops the rest of this line as a comment. Quote the whole text, "
                raise Misread(end.line, end.column + 1, problem + "or put a space after the #.")


def _explained(error: Any, lines: list[str]) -> Misread:
    number = min(error.problem_mark.line, len(lines) - 1)
    line, column = lines[number], error.problem_mark.column
    if re.match(r" *-? *\t", line):
        problem = "This line is indented with a tab, of unknown width. Indent with spaces."
        return _TabIndent(number, line.index("\t"), problem)
    if found := re.match(r"[ -]*\w+:[ \t]+([*@`%])", line):
        return Misread(number, found.start(1), f"A value that begins with {found[1]} needs quotes.")
    if line.lstrip().startswith("```"):
        return Misread(number, column, "This is a Markdown fence. Leave the ``` lines out.")
    if "mapping values are not allowed" in error.problem:
        problem = "A value with a colon and a space in it needs quotes, or the indent is off."
        return Misread(number, column, problem)
    if "single document" in (error.context or ""):
        return Misread(number, column, "A second document begins here. A file holds one package.")
    began = f", {error.context} from line {error.context_mark.line + 1}" if error.context else ""
    return Misread(number, column, f"This is not valid YAML: {error.problem}{began}.")


def mapping(
    node: Node, what: str, known: Collection[str] | None = None, depth: int = 0
) -> dict[str, Node]:
    """`<<: *anchor` brings in another mapping's keys."""
    if not isinstance(node, MappingNode) or depth > MAX_DEPTH:
        raise at(node, f"{what} must be `key: value` lines, with a space after each colon.")
    keys: dict[str, Any] = {}
    found = {}
    for key, value in node.value:
        name = text(key, "A key")
        if keys.setdefault(name, key) is not key:
            raise at(key, f"{name!r} is already given on line {keys[name].start_mark.line + 1}.")
        if known is not None and name != "<<" and name not in known:
            near = difflib.get_close_matches(name[:100].lower(), known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"It takes: {', '.join(known)}."
            raise at(key, f"{what} has no key {name[:100]!r}. {hint}")
        found[name] = value
    merged = found.pop("<<", None)
    return (mapping(merged, what, known, depth + 1) if merged else {}) | found


def sequence(node: Node, what: str, most: int) -> list[Node]:
    if not isinstance(node, SequenceNode):
        raise at(node, f"{what} must be a list: lines that begin with `- `, or [] for none.")
    if len(node.value) > most:
        raise at(node, f"{what} has {len(node.value):,} entries; the limit is {most:,}.")
    return list(node.value)


def text(node: Node, what: str) -> str:
    if not isinstance(node, ScalarNode):
        raise at(node, f"{what} must be text. If it begins with [ or {{, put it in quotes.")
    if not node.style and node.value in ("", "~", "null"):
        raise at(node, f"{what} has no value. Give it one, or leave the line out.")
    return str(node.value).strip()
