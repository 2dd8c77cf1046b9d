"""Everything that commands print goes through here, so no text can steer the terminal."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC
from decimal import Decimal
from typing import Any, TypeVar

import durationpy
from google.protobuf import json_format
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from smallhours.cli.zone import display_zone
from smallhours.scheduler.v1.schedule_pb2 import Budget
from smallhours.terminal import printable

M = TypeVar("M", bound=Message)
_SHORT_ID = 8


def say(text: str = "", end: str = "\n") -> None:
    print(printable(text), end=end, flush=True)


def note(text: str) -> None:
    """For people, beside the result: a script that reads standard output never sees it."""
    print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def as_data(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def dump(value: object, indent: int | None = 2) -> None:
    # ASCII only, so that control characters stay escaped.
    print(json.dumps(value, indent=indent, default=as_data), flush=True)


def result(as_json: bool, value: object, words: str) -> None:
    if as_json:
        dump(value)
    else:
        say(words)


def table(
    as_json: bool,
    items: Sequence[M],
    columns: Mapping[str, Callable[[M], object]],
    empty: str,
    wrap: Iterable[str] = (),
) -> None:
    """On a terminal the `wrap` columns fold to fit. In a pipe each row stays on one line."""
    if as_json:
        return dump(items)
    if not items:
        return note(empty)
    rows = [[one_line(str(cell(item))) for cell in columns.values()] for item in items]
    return _grid([[name.upper() for name in columns], *rows], [n in wrap for n in columns], True)


def details(facts: Mapping[str, object]) -> None:
    """Names beside values. An empty value is left out."""
    rows = [[name, printable(str(value))] for name, value in facts.items() if value]
    _grid(rows, [False, True], False)


def _grid(rows: list[list[str]], folds: list[bool], heading: bool) -> None:
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console
    from rich.text import Text

    console = Console()
    widths = [
        max(cell_len(line) for row in rows for line in row[column].expandtabs().split("\n"))
        for column in range(len(folds))
    ]
    if sys.stdout.isatty():
        folding = sorted((c for c, fold in enumerate(folds) if fold), key=widths.__getitem__)
        room = console.width - 2 * (len(folds) - 1) - sum(widths) + sum(widths[c] for c in folding)
        for taken, column in enumerate(folding):
            widths[column] = min(widths[column], max(room // (len(folding) - taken), 8))
            room -= widths[column]
    for number, row in enumerate(rows):
        cells = [
            [line.plain for line in Text(text).wrap(console, width, overflow="fold")]
            if cell_len(text) > width or not text.isprintable()
            else [text]
            for text, width in zip(row, widths, strict=True)
        ]
        for depth in range(max(map(len, cells))):
            parts = [cell[depth] if depth < len(cell) else "" for cell in cells]
            line = "  ".join(map(set_cell_size, parts, widths)).rstrip()
            if heading and number == 0:
                console.print(Text(line, style="bold"), soft_wrap=True)
            else:
                print(line)
    sys.stdout.flush()


def one_line(text: str, longest: int = 400) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def indented(text: str, prefix: str = "  ") -> str:
    """Sets text apart from our own lines, so that it cannot pass for one."""
    return textwrap.indent(printable(text), prefix, lambda _: True)


def short(identifier: str) -> str:
    """The end of an id, since its start is a time that neighbours share."""
    return identifier[-_SHORT_ID:]


def moment(time: Timestamp, form: str = "%Y-%m-%d %H:%M") -> str:
    """In the terminal's zone. Empty if unset."""
    return time.ToDatetime(UTC).astimezone(display_zone()).strftime(form) if time.ByteSize() else ""


def full_moment(time: Timestamp) -> str:
    return moment(time, "%a %Y-%m-%d %H:%M:%S %Z")


def span(duration: Duration) -> str:
    return str(durationpy.to_str(duration.ToTimedelta(), True)) if duration.ByteSize() else ""


def dollars(micros: int) -> str:
    """Exact: two decimals, or as many of the six as it takes."""
    digits = f"{Decimal(abs(micros)).scaleb(-6):,.6f}"
    return f"{'-' * (micros < 0)}${digits[:-4]}{digits[-4:].rstrip('0')}"


def word(message: Message, field: str) -> str:
    """An enum field in plain words: RUN_STATE_OVER_BUDGET is `over budget`."""
    kind: Any = message.DESCRIPTOR.fields_by_name[field].enum_type
    value = kind.values_by_number.get(getattr(message, field))
    if value is None or value.number == 0:
        return ""
    prefix = kind.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return str(value.name.removeprefix(prefix).replace("_", " ").lower())


def pairs(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={labels[key]}" for key in sorted(labels))


def budget(limit: Budget) -> str:
    return f"{dollars(limit.amount_micros)} a {word(limit, 'period')}" if limit.period else ""


def channel(identifier: str) -> str:
    return "private" if identifier.startswith("private-") else identifier
