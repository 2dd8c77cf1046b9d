"""The `when` of a schedule: reading it, finding its occurrences and describing it."""

from .errors import WhenError
from .forms import Every, Once, Rule, first_time, parse, same_when, uses_anchor
from .words import describe
from .zones import find_zone, one_instant

__all__ = [
    "Every",
    "Once",
    "Rule",
    "WhenError",
    "describe",
    "find_zone",
    "first_time",
    "one_instant",
    "parse",
    "same_when",
    "uses_anchor",
]
