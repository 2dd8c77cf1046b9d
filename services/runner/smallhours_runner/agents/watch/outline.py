"""Gives each line of a page its heading or plan name.

The name is more than a caption: it is how two plans that swap prices differ from two plans that
swap places.
"""

import re
from collections import Counter

from .noise import DATE, SUGGESTIONS
from .page import Line, Zone, has_price

NO_HEADING = 9
MINOR_HEADING = 7
_PATH_LENGTH = 3
_LABEL_LENGTH = 80
_CARD_LINES = 60

# Text that means nothing without its neighbour: "$10", "/month", "Yes", "03 days", a date.
_VALUE = re.compile(
    r"(?:[^\w\s]{1,3}|yes|no|unlimited|included|(?:/|per ).{1,20}"
    r"|(?:from )?[A-Z]{0,3}[^\w\s]{0,3} ?\d[\d.,: ]*[kmgt]?b? ?(?:[^\w\s]{0,3}|usd|eur|gbp)"
    rf"(?: ?(?:/|per ).{{1,20}})?|\d+ ?(?:d|h|s|days?|hours?|hrs?|min\w*|sec\w*)|{DATE})",
    re.IGNORECASE,
)
_BADGE = re.compile(r"(?:most )?popular|recommended|best \w+|new|save .*", re.IGNORECASE)

Path = tuple[tuple[int, str], ...]


class Part:
    """A line (`text`) or a group of parts. `title` is its top heading, if only one has `rank`."""

    __slots__ = ("name", "parts", "priced", "rank", "size", "text", "title", "zone")

    def __init__(self, text: str, rank: int = NO_HEADING) -> None:
        self.text = self.name = text
        self.parts: list[Part] = []
        self.size = 1
        self.priced = len(text) < 2 * _LABEL_LENGTH and has_price(text)
        self.zone: Zone | None = None
        if rank == NO_HEADING and 12 < len(text) < 40 and SUGGESTIONS.fullmatch(text):
            rank = MINOR_HEADING
        self.rank = rank
        self.title = text if rank != NO_HEADING else ""


def heading(text: str, rank: int) -> Part:
    """Prices and figures are often set in heading tags, but they name nothing."""
    return Part(text, NO_HEADING if len(text) < 40 and _VALUE.fullmatch(text) else rank)


def group(parts: list[Part], is_list: bool = False) -> Part:
    if len(parts) > 1 and not is_list:
        parts = _join_values(parts)
    if len(parts) == 1:
        return parts[0]
    whole = Part("")
    whole.parts, whole.size, whole.name = parts, 0, parts[0].name
    for part in parts:
        whole.size += part.size
        if part.zone:
            continue
        whole.priced |= part.priced
        if part.rank < whole.rank:
            whole.rank, whole.title = part.rank, part.title
        elif part.rank == whole.rank:
            whole.title = ""
    return whole


def _join_values(parts: list[Part]) -> list[Part]:
    """Join each bare value to the label beside it, so that "Basic", "$10" is one line."""
    values = [0 < len(p.text) < 40 and _VALUE.fullmatch(p.text) is not None for p in parts]
    if not any(values):
        return parts
    joined = [parts[0]]
    for index, part in enumerate(parts[1:], 1):
        last = joined[-1]
        # A group that opens with a value has its labels after: "12,000", "customers".
        wanted = values[index - 1] if values[0] else values[index]
        if wanted and _is_label(last) and _is_label(part):
            joined[-1] = Part(f"{last.text} {part.text}")
            joined[-1].name = last.name
        else:
            joined.append(part)
    return joined


def _is_label(part: Part) -> bool:
    return 0 < len(part.text) <= _LABEL_LENGTH and part.rank == NO_HEADING and not part.zone


def lines_of(root: Part) -> list[Line]:
    lines: list[Line] = []
    _label([root], (), "main", lines)
    return lines


def _label(parts: list[Part], path: Path, zone: Zone, lines: list[Line]) -> None:
    groups = [part for part in parts if part.parts and not part.zone]
    plans = sum(part.priced and part.size <= _CARD_LINES for part in groups)
    are_plans = plans >= 2 and plans * 2 >= len(groups)
    ranks = Counter(part.rank for part in groups) if groups else {}
    lists = {id(part) for part in groups if _is_named_list(part)}
    names = _names(path)
    for part in parts:
        if part.zone:
            if part.parts:
                _label(part.parts, (), part.zone, lines)
            else:
                lines.append(Line(part.text, (), part.zone))
        elif not part.parts:
            if part.title:
                path = _under(path, part.rank, part.title)
                names = _names(path)
            lines.append(Line(part.text, names[:-1] if part.title else names, zone))
        elif are_plans and part.size <= _CARD_LINES:
            # Rank 0 keeps the plan's name above any heading inside its card.
            pinned = tuple((0, name) for _, name in _under(path, part.rank, _plan_name(part)))
            _label(part.parts, pinned, zone, lines)
        elif part.title and ranks[part.rank] > 1:
            # One card among its like: the heading also covers what stands above it in the card.
            _label(part.parts, _under(path, part.rank, part.title), zone, lines)
        elif len(lists) > 1 and id(part) in lists:
            _label(part.parts, _under(path, NO_HEADING - 1, part.name), zone, lines)
        else:
            _label(part.parts, path, zone, lines)
            if part.title and part.size <= 4 and part.rank < MINOR_HEADING:
                # A heading wrapped with its subtitle covers what follows the wrapper.
                path = _under(path, part.rank, part.title)
                names = _names(path)


def _is_named_list(part: Part) -> bool:
    """A few words above a list, which serve as its heading though no tag says so."""
    first, second = part.parts[:2]
    return part.rank == NO_HEADING and 0 < len(first.text) < 40 and bool(second.parts)


def _plan_name(card: Part) -> str:
    if card.title and card.rank < MINOR_HEADING:
        return card.title
    for part in card.parts:
        name = part.title or part.name
        if not (_BADGE.fullmatch(name) or has_price(name)):
            return name
    return card.name


def _under(path: Path, rank: int, title: str) -> Path:
    title = title[:_LABEL_LENGTH]
    if path and path[-1] == (0, title):
        return path
    above = [entry for entry in path if entry[0] < rank]
    return (*above[1 - _PATH_LENGTH :], (rank, title))


def _names(path: Path) -> tuple[str, ...]:
    return tuple([name for _, name in path])
