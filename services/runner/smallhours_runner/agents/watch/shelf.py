"""Remembers the prices of products that are shown on only some fetches, as in a carousel.

Which products are shown is noise. What one of them costs, whenever it comes round again, is news.
"""

from collections import defaultdict

from . import noise
from .page import PRICE, Change, Line, has_price

_MOST_PRODUCTS = 1_000
_LONGEST_LABEL = 300
# Stands for a wording seen with several prices at once, which therefore names no one product.
_AMBIGUOUS = ""


def review(
    known: dict[str, str], fetches: list[list[Line]], reported: list[Change]
) -> tuple[dict[str, str], list[Change]]:
    """The next shelf, and the price changes on it that are not in `reported` already."""
    if not known and all(lines == fetches[0] for lines in fetches):
        return {}, []
    priced = [
        [line for line in lines if len(line.text) <= _LONGEST_LABEL and has_price(line.text)]
        for lines in fetches
    ]
    steady = set.intersection(
        *({mark for line in lines for mark in _marks(line)} for lines in priced)
    )
    products: dict[str, dict[tuple[str, ...], Line]] = defaultdict(dict)
    for line in dict.fromkeys(line for lines in priced for line in lines):
        name = repr((line.path[-1:], noise.squash(PRICE.sub("$", noise.mask(line)))))
        if name in known or steady.isdisjoint(_marks(line)):
            products[name][_cost(line.text)] = line
    said = {(_cost(old.text), _cost(new.text)) for old, new in reported if old and new}
    shelf, changes = dict(known), []
    for name, versions in products.items():
        (cost, line), *others = versions.items()
        last = shelf.pop(name, line.text)
        if others or last == _AMBIGUOUS:
            shelf[name] = _AMBIGUOUS
            continue
        shelf[name] = line.text
        if _cost(last) != cost and (_cost(last), cost) not in said:
            changes.append(Change(line._replace(text=last), line))
    return dict(list(shelf.items())[-_MOST_PRODUCTS:]), changes


def _cost(text: str) -> tuple[str, ...]:
    return tuple(noise.amounts(text))


def _marks(line: Line) -> tuple[object, object]:
    """Either of these, on every fetch, shows a standing price with something rotating beside it."""
    return line.text, (line.path[-1:], _cost(line.text))
