"""Tells a live counter ("12,347 downloads") from a plan's limit ("10,000 downloads")."""

import re

from .page import MASK

_SCALE = r" ?(?:[kmb]|million|billion|thousand)\b"
_NUMBER = rf"(?:\d{{1,4}}(?:\.\d\d?)?{_SCALE}|\d{{1,3}}(?:[,. ]\d{{3}}){{1,4}}|\d{{1,12}})\+?"
# What only visitors add up; what a plan could also ration; and people.
_TALLIES = (
    r"stars?|stargazers|forks?|followers?|likes?|ratings?|(?:up)?votes?|contributors|commits"
    r"|watchers|watching|viewing|online|sold|bought|claps|reactions|in stock|left|found this"
)
_USAGE = (
    r"downloads?|installs?|installations|pulls|views?|visits|visitors?|hits|reads|plays|shares"
    r"|comments?|repl(?:y|ies)|reviews?|\w{3,15}s (?:generated|created|served|processed|saved|sent"
    r"|built|delivered|deployed|shipped|launched)"
)
_AUDIENCE = (
    r"users|customers|developers|companies|teams|businesses|organi[sz]ations|people|members"
    r"|subscribers|creators|professionals|brands|clients|students|readers|marketers|others"
)
# An adjective, as in "5,000 happy customers"; not "5,000 templates for teams".
_ADJECTIVE = r"(?!(?:per|for|and|or|to|of|with|in|on|by|from) )[a-z-]{1,14}[a-rt-z] "

_FORMS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<![\w.,$€£#-])(?P<number>{_NUMBER}) ?(?:{_ADJECTIVE}){{0,2}}?"
        rf"(?:(?P<tally>(?:(?:{_AUDIENCE}|seats|spots) (?:are )?)?(?:{_TALLIES}))"
        rf"|(?P<usage>{_USAGE})|{_AUDIENCE})\b",
        r"\b(?:(?P<tally>stars?|forks?|github|discord|followers|likes|online)"
        r"|(?P<usage>downloads|installs|views|visits|visitors?|hits|comments|reviews))"
        rf"(?: (?:number|count|today|so far))?[ :(#]{{1,3}}(?P<number>{_NUMBER})"
        r"(?! ?[\w%$€£/-]|[.,]\d)",
    )
]
_BOAST = re.compile(
    r"\b((?:(?:trusted|used|loved|chosen) by|join(?:ed by| the)?) (?:over |more than )?)"
    rf"{_NUMBER}(?= [a-z])(?! (?:[ap]m|days?|hours?|min))",
    re.IGNORECASE,
)
_SCORE = re.compile(
    r"\b\d{1,7} out of \d{1,7}(?= (?:\w+ )?found)"
    r"|(?<![$€£\d.,])[1-5]\.\d\d?\b(?=[^$€£]{0,25}\b(?:reviews|ratings|stars)\b)(?! ?[$€£])",
    re.IGNORECASE,
)
_QUOTA_BEFORE = re.compile(r"\b(?:up to|includ\w+|max\w*|limit\w*|first|at most)\b[^.!?]{0,12}$")
_QUOTA_AFTER = re.compile(r" ?(?:/|per\b|an? (?:day|month|year)|included|each\b|free\b|max|limit)")
_WHOLE_NUMBER = re.compile(r"\d{1,12}(?:,\d{3}){0,4}")


def mask(text: str, in_plan: bool) -> str:
    def replace(match: re.Match[str]) -> str:
        if not _is_counter(match, in_plan):
            return match[0]
        # The plural goes too: "1 comment" becomes "2 comments".
        return match[0].replace(match["number"], MASK, 1).removesuffix("s")

    text = _BOAST.sub(rf"\1{MASK}", _SCORE.sub(MASK, text))
    for form in _FORMS:
        text = form.sub(replace, text)
    return text


def crept(old: str, new: str) -> bool:
    """Whether the figures that differ all rose, from or to a value that nobody would sell."""
    olds, news = ([int(n.replace(",", "")) for n in _WHOLE_NUMBER.findall(t)] for t in (old, new))
    moved = [(a, b) for a, b in zip(olds, news, strict=False) if a != b]
    return bool(moved) and all(a < b and (_is_odd(a) or _is_odd(b) or b == a + 1) for a, b in moved)


def _is_odd(number: int) -> bool:
    """Plans are sold in round numbers or powers of two; nobody offers 12,347 of anything."""
    return number > 12 and number.bit_count() > 1 and number % (5 if number < 1_000 else 50) != 0


def _is_counter(match: re.Match[str], in_plan: bool) -> bool:
    number = match["number"].lower()
    before = match.string[max(0, match.start() - 45) : match.start()].lower()
    if _QUOTA_BEFORE.search(before) or _QUOTA_AFTER.match(match.string, match.end()):
        return False
    if match["tally"]:
        return number != "0" or not match[0].endswith(("stock", "left"))
    is_scaled = re.search("[a-z]", number) is not None
    value = int(re.sub(r"\D", "", number))
    is_large = is_scaled or value >= 1_000
    if is_large and (
        before.endswith(("over ", "more than ")) or (not is_scaled and _is_odd(value))
    ):
        return True
    if match["usage"]:
        return not in_plan or number.endswith("+")
    return not in_plan and is_large and number.endswith(("+", "illion"))
