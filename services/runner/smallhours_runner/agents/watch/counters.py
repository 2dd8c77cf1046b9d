"""Tells a live counter ("12,347 downloads") from a plan's limit ("10,000 downloads")."""

import re

from .page import MASK, has_price

_SCALE = r" ?(?:[kmb]|million|billion|thousand)\b"
_NUMBER = rf"(?:\d{{1,4}}(?:\.\d\d?)?{_SCALE}|\d{{1,3}}(?:[,. ]\d{{3}}){{1,4}}|\d{{1,12}})\+?"
# What only visitors add up; what a plan could also ration; and people.
_TALLIES = (
    r"stars?|stargazers|forks?|likes?|ratings?|upvotes?"
    r"|watchers|watching|viewing|online|sold|bought|claps|reactions|in stock|left|found this"
)
_USAGE = (
    r"downloads?|installs?|installations|pulls|views?|visits|visitors?|hits|reads|plays|shares"
    r"|followers?|votes?|contributors|commits"
    r"|comments?|repl(?:y|ies)|reviews?|\w{3,15}s (?:generated|created|served|processed|saved|sent"
    r"|built(?! in)|delivered|deployed|shipped|launched)"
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
        r"(?:\b|(?=[★⭐👍❤]))(?:(?P<tally>[★⭐👍❤]|stars?|forks?|github|discord|followers|likes|online)"
        r"|(?P<usage>downloads|installs|views|visits|visitors?|hits|comments|reviews))"
        rf"(?: (?:number|count|today|so far))?[ :(#]{{1,3}}(?P<number>{_NUMBER})"
        r"(?! ?[\w%$€£/-]|[.,]\d)",
        r"\b(?:(?P<tally>starred|liked)|(?P<usage>downloaded|installed|viewed|read|played)) "
        rf"(?:over )?(?P<number>{_NUMBER}) times?\b",
    )
]
_BOAST = re.compile(
    r"\b((?:(?:trusted|used|loved|chosen) by|join(?:ed by| the)?) (?:over |more than )?)"
    rf"(?!\d\d? (?!million|billion|thousand)){_NUMBER}(?= [a-z])(?! (?:[ap]m|days?|hours?|min))",
    re.IGNORECASE,
)
_SCORE = re.compile(
    r"\b\d{1,7} out of \d{1,7}(?= (?:\w+ )?found)"
    r"|(?<![$€£\d.,])[1-5]\.\d\d?\b(?=[^$€£]{0,25}\b(?:reviews|ratings|stars)\b)"
    r"(?! (?!stars|out of|from|based|on|average|rating|across)[a-z])(?! ?[$€£%])",
    re.IGNORECASE,
)
_QUOTA_BEFORE = re.compile(
    r"\b(?:up to|includ\w+|max\w*|limit\w*|first|at most|at least|minimum)\b[^.!?]{0,12}$"
)
_QUOTA_AFTER = re.compile(
    r" ?(?:/|per\b|an? (?:day|week|month|year)|included|each\b|every\b|free\b|max|limit)"
)
_MORE_WORDS = re.compile(" [a-z]")
_FOR_SALE = re.compile(r" \| |\b(?:cost|price|credit|token|limit|max|up to|per\b)", re.IGNORECASE)
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3}){1,4}(?![.,]?\d)")
_ROUGHLY = r"\b(?:over|more than|almost|nearly|close to) "
_ROUGH_MASK = re.compile(f"{_ROUGHLY}(?={MASK})", re.IGNORECASE)
_FIGURE = re.compile(
    r"(\d{1,12}(?:,\d{3}){0,4}(?:\.\d\d?)?)(?: ?(k|m|b|million|billion)\b)?", re.IGNORECASE
)
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_WHOLE_NUMBER = re.compile(r"\d{1,12}(?:,\d{3}){0,4}")


def mask(text: str, in_plan: bool) -> str:
    def replace(match: re.Match[str]) -> str:
        return _masked(match) if _is_counter(match, in_plan) else match[0]

    text = _BOAST.sub(rf"\1{MASK}", _SCORE.sub(MASK, text))
    for form in _FORMS:
        text = form.sub(replace, text)
    return _ROUGH_MASK.sub("", text)


def mask_usage(text: str) -> str:
    """Masks round figures too, for a count that has `crept` and may land on one by chance."""
    return _FORMS[0].sub(
        lambda match: _masked(match) if match["usage"] and not _is_quota(match) else match[0], text
    )


def was_cut(old: str, new: str) -> bool:
    """Whether a round figure fell to another. Totals do not fall, but allowances do."""
    if not (form := _FORMS[0].search(new)) or form["tally"]:
        return False
    olds, news = (
        [
            round(float(digits.replace(",", "")) * _SCALES[scale[:1].lower()])
            for digits, scale in _FIGURE.findall(text)
        ]
        for text in (old, new)
    )
    return any(a > b >= 100 and a % 50 == b % 50 == 0 for a, b in zip(olds, news, strict=False))


def crept(old: str, new: str) -> bool:
    """Whether the figures that differ all rose, from or to a value that nobody would sell."""
    olds, news = ([int(n.replace(",", "")) for n in _WHOLE_NUMBER.findall(t)] for t in (old, new))
    moved = [(a, b) for a, b in zip(olds, news, strict=False) if a != b]
    return bool(moved) and all(a < b and (_is_odd(a) or _is_odd(b) or b == a + 1) for a, b in moved)


def is_running_total(old: str, new: str) -> bool:
    """Whether only figures such as 12,408 differ, and rose a little, whatever they count."""
    if _FOR_SALE.search(new) or has_price(new) or _GROUPED.sub("", old) != _GROUPED.sub("", new):
        return False
    olds, news = ([int(n.replace(",", "")) for n in _GROUPED.findall(t)] for t in (old, new))
    moved = [(a, b) for a, b in zip(olds, news, strict=False) if a != b]
    # Prices without a currency end in 9 or 90, or are a dozen times a round monthly price.
    return bool(moved) and all(
        a < b < 1.1 * a
        and _is_odd(a)
        and _is_odd(b)
        and not {a % 10, b % 10} <= {0, 5, 9}
        and (a % 12 or b % 12)
        for a, b in moved
    )


def _is_odd(number: int) -> bool:
    """Plans are sold in round numbers or powers of two; nobody offers 12,347 of anything."""
    return number > 12 and number.bit_count() > 1 and number % (5 if number < 1_000 else 50) != 0


def _masked(match: re.Match[str]) -> str:
    # The plural goes too: "1 comment" becomes "2 comments".
    return match[0].replace(match["number"], MASK, 1).removesuffix("s")


def _lead(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 45) : match.start()].lower()


def _is_quota(match: re.Match[str]) -> bool:
    return bool(_QUOTA_BEFORE.search(_lead(match)) or _QUOTA_AFTER.match(match.string, match.end()))


def _is_counter(match: re.Match[str], in_plan: bool) -> bool:
    number = match["number"].lower()
    before = _lead(match)
    if _is_quota(match):
        return False
    if re.fullmatch("[1-5] stars?", match[0]):
        return False  # A grade.
    if match["tally"]:
        return number != "0" or not match[0].endswith(("stock", "left"))
    is_scaled = re.search("[a-z]", number) is not None
    value = int(re.sub(r"\D", "", number))
    is_large = is_scaled or value >= 1_000
    if is_large and (re.search(rf"{_ROUGHLY}$", before) or (not is_scaled and _is_odd(value))):
        return True
    if match["usage"]:
        # "25 comments" by itself is a count; within a sentence it may well be an allowance.
        is_alone = not re.search("[a-z] $", before) and not _MORE_WORDS.match(
            match.string, match.end()
        )
        is_count = is_alone or is_scaled or _is_odd(value) or MASK in before
        return number.endswith("+") or (is_count and not in_plan)
    is_inexact = is_scaled and "." in number
    return not in_plan and is_large and (number.endswith(("+", "illion")) or is_inexact)
