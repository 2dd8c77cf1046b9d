"""Requests that cannot be met, found by the lists of words in docs/competitor-watch.md."""

import re

from .page import Line, Note, has_price

_PRICE_WORDS = re.compile(r"\b(?:prices?|pricing|costs?|fees?|discounts?|cheaper)\b", re.IGNORECASE)
_MEDIUM = r"(?:e-?mail|mail|slack|sms|text|whatsapp)"
_DELIVERY = re.compile(
    rf"\b{_MEDIUM} (?:me|us|it|this|them|(?:the|an?) (?:\w+ )?(?:report|results?|summary|team))\b"
    rf"|\b(?:send|post|forward|deliver|notify)\b[^.\n]{{0,60}}?"
    rf"\b(?:(?:by|via|to|on|an) (?:my |our )?{_MEDIUM}\b|to [\w.+-]{{1,64}}@)"
    rf"|\be-?mail\b[^.\n]{{0,60}}?\bto [\w.+-]{{1,64}}@",
    re.IGNORECASE,
)


def on_delivery(instructions: list[str]) -> dict[str, Note]:
    """A note if the prompt or a brief asks for the report to be sent somewhere."""
    for text in instructions:
        if found := _DELIVERY.search(text):
            problem = (
                "You asked for the report to be sent on, but this agent has no tool for email or"
                " other messages. It posts here; a webhook on the schedule can pass that along."
            )
            return {"delivery": Note(problem, (found[0],))}
    return {}


def on_brief(brief: str, lines: list[Line]) -> Note | None:
    """A note if the brief is about prices and the page shows none."""
    if not _PRICE_WORDS.search(brief) or any(
        line.zone == "data" or has_price(line.text) for line in lines
    ):
        return None
    problem = "The brief is about prices, but this page shows no prices. Try its pricing page."
    return Note(problem, (brief,))
