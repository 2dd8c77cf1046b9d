"""One page's part in a run, as pure steps from a packed snapshot to an outcome and the next one."""

from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from w3lib.encoding import html_to_unicode

from . import advice, readable, rotation
from .page import Change, Line, Note, Unreadable
from .snapshot import Snapshot
from .watchlist import Row

MAX_CHANGES = 1_000


class Outcome(NamedTuple):
    """`changes` are ranked, and `more` counts those past the limit. `memory` is to be saved."""

    row: Row
    status: Literal["first", "compared", "unreadable"]
    memory: bytes
    changes: tuple[Change, ...] = ()
    more: int = 0
    notes: tuple[Note, ...] = ()
    cause: str = ""
    is_new_trouble: bool = False
    wants_another: bool = False


def conditions(memory: bytes | None) -> tuple[dict[str, str], str]:
    """The headers for a conditional request, and the address that they are good for."""
    snapshot = Snapshot.unpack(memory)
    return snapshot.validators, snapshot.landed


def read(row: Row, memory: bytes | None, body: bytes, content_type: str) -> list[Line]:
    text = html_to_unicode(content_type, body)[1]
    return readable.read(text, content_type, row.selector, Snapshot.unpack(memory).lines)


def succeeded(
    row: Row,
    memory: bytes | None,
    fetches: list[list[Line]],
    landed: str,
    validators: dict[str, str],
) -> Outcome:
    """The outcome of reading the page. No `fetches` means that the server said 304."""
    previous = Snapshot.unpack(memory)
    changes, notes, snapshot, wants_another = rotation.review(previous, fetches or [previous.lines])
    if previous.lines and previous.trouble in ("gone", "lasting"):
        notes.append(Note("This page is back, and is watched again."))
    if _place(landed) not in (_place(row.url), _place(previous.landed)) and snapshot.first_time(
        f"landed {_place(landed)}"
    ):
        notes.append(
            Note("This address redirects, and the page it leads to is watched.", (landed,))
        )
    if (note := advice.on_brief(row.brief, snapshot.lines)) and snapshot.first_time("no prices"):
        notes.append(note)
    snapshot.landed, snapshot.trouble = landed, ""
    # A page that varies has to be seen: its validators vouch for only one of its versions.
    snapshot.validators = {} if snapshot.spots else validators
    changes = sorted(_without_echoes(changes), key=rank)
    return Outcome(
        row,
        "compared" if previous.lines else "first",
        snapshot.pack(),
        tuple(changes[:MAX_CHANGES]),
        max(0, len(changes) - MAX_CHANGES),
        tuple(notes),
        wants_another=wants_another and bool(fetches),
    )


def failed(row: Row, memory: bytes | None, error: Unreadable) -> Outcome:
    """The outcome of not reading it. The baseline stays as it was."""
    snapshot = Snapshot.unpack(memory)
    # A 503 in the middle of a long absence is neither news nor the end of that absence.
    is_new = snapshot.trouble != error.kind and not (snapshot.trouble and error.kind == "passing")
    if is_new:
        snapshot.trouble = error.kind
    return Outcome(row, "unreadable", snapshot.pack(), cause=error.cause, is_new_trouble=is_new)


def _without_echoes(changes: list[Change]) -> list[Change]:
    """One edit may show twice: in a second copy of a menu, or in the title above a headline."""
    edits = [(old.text, new.text) for old, new in changes if old and new and new.zone == "main"]

    def is_echo(title: Line | None, retitled: Line | None) -> bool:
        if not (title and retitled and title.zone == "title"):
            return False
        return any(title.text.replace(old, new, 1) == retitled.text for old, new in edits)

    return [change for change in dict.fromkeys(changes) if not is_echo(*change)]


def rank(change: Change) -> tuple[bool, int]:
    """Prices first; then the body, then banners, the title, menus and the footer."""
    line = change.lines[-1]
    order = ("main", "data", "title", "menu", "footer").index(line.zone)
    return not change.is_price, 2 * order + (not line.path)


def _place(url: str) -> str:
    parts = urlsplit(url)
    return (parts.hostname or "").removeprefix("www.") + parts.path.rstrip("/")
