"""The report and the channel message, in Markdown.

Page text appears only inside code spans, where no link, image or tag can come alive and where a
price reads exactly as the page wrote it.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from .page import Change, Note
from .visit import Outcome, rank

LATEST = "reports/latest.md"
TOP_CHANGES = 5

_REPORT_CONTEXT = 300
_MESSAGE_CONTEXT = 50
_LONGEST_QUOTE = 6_000
_PAGES_LENGTH = 400_000
_MOST_NOTES = 1_000
_ZONES = {"title": "page title", "data": "structured data", "menu": "menu", "footer": "footer"}
_INVISIBLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Item(NamedTuple):
    """A change with its page. `remark` is the model's, when there is one."""

    outcome: Outcome
    change: Change
    remark: str = ""


class Findings(NamedTuple):
    outcomes: list[Outcome]
    notes: list[Note]

    def having(self, status: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == status]

    @property
    def items(self) -> list[Item]:
        """Every change, most important first, with the pages taking turns within a rank."""
        ranked = [
            (rank(change), turn, Item(outcome, change))
            for outcome in self.outcomes
            for turn, change in enumerate(outcome.changes)
        ]
        return [item for *_, item in sorted(ranked, key=lambda entry: entry[:2])]

    @property
    def has_news(self) -> bool:
        return bool(self.notes) or any(
            o.changes or o.notes or o.is_new_trouble or o.status == "first" for o in self.outcomes
        )


def report(findings: Findings, when: datetime, picks: Sequence[Item] = (), aside: str = "") -> str:
    """The whole report. `picks` are the model's; `aside` says why there are none."""
    changed = sorted((o for o in findings.outcomes if o.changes), key=lambda o: rank(o.changes[0]))
    parts = [f"# Competitor Watch, {when:%Y-%m-%d %H:%M %Z}", headline(findings), plain(aside)]
    parts += _section("What matters most, as ranked by a model", [_brief(item) for item in picks])
    for outcome in changed:
        parts += [f"## {plain(outcome.row.name)}", f"<{outcome.row.url}>"]
        parts.append(_changes(outcome, _PAGES_LENGTH // len(changed)))
    unreadable = findings.having("unreadable")
    quiet = [o for o in findings.having("compared") if not o.changes]
    parts += _section("Not watched", [f"{_page(o)}: {_trouble(o)}" for o in unreadable])
    parts += _section("Notes, given once", _few(_notes(findings), _MOST_NOTES))
    parts += _section("First snapshot taken", [_page(o) for o in findings.having("first")])
    parts += _section("No change", [_page(o) for o in quiet])
    return "\n\n".join(filter(None, parts)) + "\n"


def message(findings: Findings, path: str, picks: Sequence[Item] = ()) -> str:
    """The top of the news, pointing to the report at `path`."""
    picked = {item[:2] for item in picks}
    items = [*picks, *(item for item in findings.items if item[:2] not in picked)]
    troubles = [o for o in findings.outcomes if o.is_new_trouble]
    lines = [
        *_few([_brief(item) for item in items[: TOP_CHANGES + 1]], TOP_CHANGES),
        *_few([f"- {plain(o.row.name)}: {_trouble(o)}" for o in troubles], TOP_CHANGES),
        *_few(_notes(findings), 2 * TOP_CHANGES),
    ]
    parts = [f"Competitor Watch: {headline(findings)}", "\n".join(lines)]
    return "\n\n".join([*filter(None, parts), f"Full report: {LATEST} (kept as {path})"])


def headline(findings: Findings) -> str:
    compared, first = findings.having("compared"), findings.having("first")
    changed = [outcome for outcome in compared if outcome.changes]
    total = sum(len(outcome.changes) + outcome.more for outcome in changed)
    sentences = []
    if changed:
        sentences.append(f"{_count(total, 'change')} on {_count(len(changed), 'page')}.")
    elif compared:
        sentences.append(f"No changes on {_count(len(compared), 'page')}.")
    if first:
        sentences.append(
            f"Took a first snapshot of {_count(len(first), 'page')}, the baseline for later runs."
        )
    if unreadable := findings.having("unreadable"):
        sentences.append(f"{_count(len(unreadable), 'page')} not watched.")
    return " ".join(sentences) or "There is no page to watch."


def why_failed(findings: Findings) -> str:
    if not findings.outcomes:
        return "watchlist.csv lists no usable URL. Put one on each line, or in a column named url."
    causes = [f"{plain(o.row.name)}: {plain(o.cause)}." for o in findings.outcomes[:3]]
    return f"Could not read any page. {' '.join(causes)} See {LATEST}."


def quote(text: str) -> str:
    """Someone else's words, as a code span that they cannot close."""
    text = _INVISIBLE.sub(" ", text).strip() or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def plain(text: str) -> str:
    """Short text such as a row's name, with Markdown's marks escaped."""
    return re.sub(r"[\\`*\[\]<>&~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", _INVISIBLE.sub(" ", text))


def excerpts(change: Change, context: int) -> tuple[str, str]:
    """Both sides, with long unchanged openings and endings cut down to `context` characters."""
    old, new = (line.text if line else "" for line in change)
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    start = old.rfind(" ", max(0, head - 2 * context), max(0, head - context)) + 1
    if head > 2 * context and not start:
        start = head - context
    cut = max(0, tail - context)

    def trim(text: str) -> str:
        return ("… " if start else "") + text[start : len(text) - cut] + (" …" if cut else "")

    return trim(old), trim(new)


def _shared(old: str, new: str) -> int:
    most = min(len(old), len(new))
    return next((i for i in range(most) if old[i] != new[i]), most)


def _shorten(text: str, length: int) -> str:
    """Keeps both ends, since an excerpt differs at both."""
    return text if len(text) <= length else f"{text[: length * 2 // 3]} … {text[-length // 3 :]}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _few(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], "- … and more in the report."]


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"## {title}", "\n".join(lines)] if lines else []


def _page(outcome: Outcome) -> str:
    return f"- {plain(outcome.row.name)} <{outcome.row.url}>"


def _trouble(outcome: Outcome) -> str:
    state = "Could not read it" if outcome.is_new_trouble else "Still could not read it"
    return f"{state}: {plain(outcome.cause)}."


def _where(path: tuple[str, ...]) -> str:
    return quote(" › ".join(path[-2:])) if path else ""


def _place(change: Change) -> str:
    line = change.lines[-1]
    return ", ".join(filter(None, [_where(line.path), _ZONES.get(line.zone)]))


def _sides(change: Change, context: int, length: int) -> list[tuple[str, str]]:
    before, after = change
    old, new = (quote(_shorten(text, length)) for text in excerpts(change, context))
    if before and after and before.text == after.text:
        return [(f"Moved here from {_where(before.path)}", new)]
    if before and after:
        return [("Before", old), ("After", new)]
    return [("Removed", old)] if before else [("Added", new)]


def _brief(item: Item) -> str:
    sides = _sides(item.change, _MESSAGE_CONTEXT, 240)
    evidence = " → ".join(text for _, text in sides) if len(sides) == 2 else ": ".join(sides[0])
    where = ", ".join(filter(None, [plain(item.outcome.row.name), _place(item.change)]))
    return f"- {where}: {evidence}" + (f"\n  Model: {quote(item.remark)}" if item.remark else "")


def _changes(outcome: Outcome, room: int) -> str:
    lines: list[str] = []
    more, last, length = outcome.more, None, min(_LONGEST_QUOTE, room // 2)
    for change in outcome.changes:
        if room <= 0:
            more += 1
            continue
        place = _place(change) or "on the page"
        title = f"- **Price**, {place}" if change.is_price else f"- {place[0].upper()}{place[1:]}"
        entry = [title] if title != last else []
        entry += [f"  - {side}: {text}" for side, text in _sides(change, _REPORT_CONTEXT, length)]
        lines += entry
        room, last = room - len("".join(entry).encode()), title
    if more:
        lines.append(f"- … and {_count(more, 'more change')}, too many to show. Open the page.")
    return "\n".join(lines)


def _notes(findings: Findings) -> list[str]:
    notes = [("", note) for note in findings.notes]
    notes += [(plain(o.row.name), note) for o in findings.outcomes for note in o.notes]
    lines = []
    for name, note in notes:
        about = ", ".join(filter(None, [name, _where(note.path)]))
        quotes = ", ".join(quote(_shorten(text, 200)) for text in note.quotes)
        lines.append(f"- {about and f'{about}: '}{note.text}{quotes and f' ({quotes})'}")
    return lines
