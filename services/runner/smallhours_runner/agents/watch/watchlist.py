"""Reads watchlist.csv as people save and type it. A bad row becomes a note, and the rest go on."""

import csv
import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from w3lib.encoding import html_to_unicode
from yarl import URL

from .page import Note

MAX_ROWS = 500
MAX_BYTES = 1_000_000

_DELIMITERS = ",;\t|"
_COLUMNS = {
    "url": "url|urls|link|links|address|website|site|page|pageurl|websiteurl|webaddress",
    "name": "name|title|competitor|company|label",
    "brief": "brief|notes?|description|focus",
    "selector": "selector|css|cssselector",
}
_ADDRESS = re.compile(
    r"[a-z][a-z0-9+.-]*://\S.*"
    r"|(?:(?P<local>localhost|\d+(?:\.\d+){3})|(?:[\w-]+\.)+[^\W\d_][\w-]+)(?::\d+)?(?:[/?#]\S*)?",
    re.IGNORECASE,
)
_CELL_LINES = 20


class Row(NamedTuple):
    url: str
    name: str
    brief: str = ""
    selector: str = ""

    @property
    def key(self) -> str:
        """What the row's memory is filed under. Its name and brief can change freely."""
        url = URL(self.url)
        same = (url.host, url.explicit_port, url.path.rstrip("/"), url.query_string, self.selector)
        return "page/" + hashlib.sha256(repr(same).encode()).hexdigest()[:24]


class Watchlist(NamedTuple):
    """`faults` are keyed by what is wrong and not by line, so that adding a row repeats none."""

    rows: list[Row]
    faults: dict[str, Note]


def parse(content: bytes) -> Watchlist:
    text = html_to_unicode(None, content)[1]
    rows: dict[str, Row] = {}
    faults: dict[str, Note] = {}

    def fault(number: int, problem: str, *quotes: str) -> None:
        note = Note(f"Line {number} of watchlist.csv {problem}", tuple(filter(None, quotes)))
        faults.setdefault(repr((problem, quotes)), note)

    if "\ufffd" in text:
        faults["encoding"] = Note(
            "watchlist.csv is not UTF-8, so some letters are lost: resave it."
        )
    for number, cells in _records(re.split(r"\r\n|\r|\n", text)):
        address, name = cells.get("url", ""), cells.get("name", "")
        if not address:
            fault(number, "has no URL, so it is skipped.", name or cells.get("brief", ""))
            continue
        try:
            url = _url(address)
        except ValueError as error:
            fault(number, f"is skipped: {error}.", name or re.sub(r"[^/]*@", "", address))
            continue
        name = name or url.human_repr().partition("://")[2].rstrip("/")
        if "extra" in cells:
            fault(number, "has more cells than the header: quote any that holds a comma.", name)
        row = Row(str(url), name[:100], cells.get("brief", ""), cells.get("selector", ""))
        if row.key in rows:
            fault(number, "is a duplicate: that page is listed twice, and watched once.", row.url)
        elif len(rows) == MAX_ROWS:
            fault(number, f"and those after it are skipped: the limit is {MAX_ROWS} pages.")
            break
        else:
            rows[row.key] = row
    return Watchlist(list(rows.values()), faults)


def _url(address: str) -> URL:
    address = address.strip("<>\"'“”‘’")
    match = _ADDRESS.fullmatch(address)
    if not match or "\ufffd" in address or len(address) > 2_000:
        raise ValueError("its URL is not a web address")
    if not re.match(r"[\w+.-]+://", address):
        address = f"{'http' if match['local'] else 'https'}://{address}"
    try:
        url = URL(address).with_fragment(None)
    except ValueError:
        raise ValueError("its URL is malformed") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("its URL is not an http or https address")
    if url.user or url.password:
        raise ValueError("its URL holds a login, which everyone in the channel could read")
    return url


def _split(line: str, delimiter: str) -> list[str]:
    return [_tidy(cell.strip().strip('"')) for cell in line.split(delimiter)]


def _tidy(cell: str) -> str:
    return " ".join(cell.replace("\u200b", "").replace("\ufeff", "").split())


def _is_address(cell: str) -> bool:
    return len(cell) <= 2_000 and _ADDRESS.fullmatch(cell.strip("<>\"'“”‘’")) is not None


def _columns(cells: list[str]) -> list[str]:
    """The column that each header cell names. `url` itself wins over a synonym such as `page`."""
    words = [re.sub(r"[\W_]|\(optional\)", "", cell.lower()) for cell in cells]
    columns = [""] * len(cells)
    for column, synonyms in _COLUMNS.items():
        found = [i for i, word in enumerate(words) if re.fullmatch(synonyms, word)]
        if found:
            columns[words.index(column) if column in words else found[0]] = column
    return columns


def _header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """The line, delimiter and columns of the header, which title rows may precede."""
    found = None
    for index, line in enumerate(lines[:50]):
        splits = {delimiter: _split(line, delimiter) for delimiter in _DELIMITERS}
        for delimiter, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            if "url" in (columns := _columns(cells)) and not any(map(_is_address, cells)):
                found = index, delimiter, columns
                break
        else:
            if _is_address(splits[","][0]) and "://" in line:
                break
            if found and any(_is_address(cell) for cells in splits.values() for cell in cells):
                break
    return found


def _records(lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    header = _header(lines)
    index, delimiter, columns = header or (-1, "", [])
    index += 1
    while index < len(lines):
        line, number = lines[index].strip(), index + 1
        if len(columns) < 2:
            cells, used = _loose_cells(line), 1
        else:
            cells, used = _quoted_cells(lines[index : index + _CELL_LINES], delimiter)
        index += used
        is_comment = line.startswith("```") or (line[:1] == "#" and columns[:1] != ["selector"])
        if not any(cells) or is_comment or (header and _columns(cells) == columns):
            continue
        if len(columns) < 2:
            at = next((i for i, cell in enumerate(cells) if _is_address(cell)), 0)
            yield (
                number,
                dict(
                    zip(("url", "name", "brief", "selector"), [cells.pop(at), *cells], strict=False)
                ),
            )
            continue
        record = dict(zip(columns, cells, strict=False))
        if any(extra := cells[len(columns) :]):
            if columns[-1] == "brief":
                record["brief"] = f"{delimiter} ".join(filter(None, [record["brief"], *extra]))
            else:
                record |= {"extra": "", "selector": ""}
        yield number, record


def _loose_cells(line: str) -> list[str]:
    """A line of a file with no header: an address, and perhaps a name beside it."""
    line = re.sub(r"^(?:[-*•]|\d+[.)])\s+", "", line)
    delimiter = next((d for d in _DELIMITERS[::-1] if d in line), ",")
    if _is_address(line) and " " not in line and "?" in line.partition(delimiter)[0]:
        return [line.rstrip(delimiter)]  # The comma belongs to the query.
    cells = _quoted_cells([line], delimiter)[0]
    if len(cells) == 1 and _is_address((words := line.split(None, 1))[0]):
        return words
    return cells


def _quoted_cells(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """One CSV record and the lines it took. A stray quote may not swallow the rows below it."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        cells = [_tidy(cell) for cell in next(reader, [])]
    except csv.Error:
        return _split(lines[0], delimiter), 1
    swallowed = (cell for line in lines[1 : reader.line_num] for cell in _split(line, delimiter))
    is_lost = any(_is_address(cell) and cell not in cells for cell in swallowed)
    if is_lost or reader.line_num == _CELL_LINES:
        return _split(lines[0], delimiter), 1
    return cells, reader.line_num
