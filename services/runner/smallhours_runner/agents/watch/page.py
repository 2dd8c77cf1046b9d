"""A page as Competitor Watch sees it: lines of text, each with the place where it stands."""

import re
from typing import Literal, NamedTuple

Zone = Literal["main", "title", "data", "menu", "footer"]

# Stands in for the moving part of a noisy line.
MASK = "\N{OBJECT REPLACEMENT CHARACTER}"

_SIGN = r"[$€£¥₹₩₽₺₪₫฿¢]"
_CODE = r"(?:USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|SGD|ZAR|kr|Rs)"
_AMOUNT = r"\d(?:[.,']?\d| \d{3}\b){0,15}"
PRICE = re.compile(
    rf"(?:{_SIGN}|\b{_CODE}\.?) ?{_AMOUNT}"
    rf"|(?<!\d){_AMOUNT} ?(?:{_SIGN}|[円元원]|(?:{_CODE}|zł|Kč|[Ee]uros?|dollars?|cents?)\b)"
)
_DIGIT = re.compile("[0-9０-９]")


class Line(NamedTuple):
    """A paragraph, list item or table row. `path` holds the headings above it, outermost first."""

    text: str
    path: tuple[str, ...] = ()
    zone: Zone = "main"


class Change(NamedTuple):
    """An edit; or, with one side missing, an addition or a removal."""

    before: Line | None
    after: Line | None

    @property
    def lines(self) -> list[Line]:
        return [line for line in self if line]

    @property
    def is_price(self) -> bool:
        """Whether a price came, went or moved, rather than only the words around one."""
        old, new = (PRICE.findall(line.text) if line else [] for line in self)
        moved = bool(self.before and self.after and self.before.text == self.after.text)
        return old != new or (moved and bool(new)) or self.lines[0].zone == "data"


class Note(NamedTuple):
    """Something said once. `text` is ours; `quotes` and `path` are someone else's words."""

    text: str
    quotes: tuple[str, ...] = ()
    path: tuple[str, ...] = ()


class Unreadable(Exception):
    """The page cannot be watched now. A `passing` cause, such as a 503, ends without a word."""

    def __init__(self, cause: str, kind: Literal["passing", "lasting", "gone"] = "lasting") -> None:
        super().__init__(cause, kind)
        self.cause = cause
        self.kind = kind


def has_digit(text: str) -> bool:
    return _DIGIT.search(text) is not None


def has_price(text: str) -> bool:
    # Most lines have no digit, and finding that out is twenty times quicker.
    return _DIGIT.search(text) is not None and PRICE.search(text) is not None
