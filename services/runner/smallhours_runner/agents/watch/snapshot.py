"""What is remembered of one page from run to run."""

import json
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from .page import Line


class Spot(NamedTuple):
    """A line that varies between fetches: its wordings, with "" if it is sometimes absent."""

    variants: list[str]
    steady_runs: int = 0


class Trace(NamedTuple):
    """The run in which a line last came or went, and whether it is known to flip."""

    run: int
    flips: bool


@dataclass
class Snapshot:
    """`lines` is the baseline, empty until the page has been read once."""

    lines: list[Line] = field(default_factory=list)
    runs: int = 0
    landed: str = ""
    # The headers of a conditional request. They are saved with the lines that they vouch for.
    validators: dict[str, str] = field(default_factory=dict)
    spots: dict[str, Spot] = field(default_factory=dict)
    # Lines that come and go between fetches, oldest first.
    strays: list[str] = field(default_factory=list)
    # The last wording of each priced line that rotates, as on a carousel of products.
    shelf: dict[str, str] = field(default_factory=dict)
    history: dict[str, Trace] = field(default_factory=dict)
    said: list[str] = field(default_factory=list)
    # The kind of trouble that the last run met.
    trouble: str = ""

    def pack(self) -> bytes:
        return zlib.compress(json.dumps(vars(self)).encode())

    @classmethod
    def unpack(cls, packed: bytes | None) -> "Snapshot":
        if not packed:
            return cls()
        self = cls(**json.loads(zlib.decompress(packed)))
        self.lines = [Line(text, tuple(path), zone) for text, path, zone in self.lines]
        self.spots = {key: Spot(*spot) for key, spot in self.spots.items()}
        self.history = {key: Trace(*trace) for key, trace in self.history.items()}
        return self

    def first_time(self, note: str) -> bool:
        """True once for each note, which then counts as given."""
        if note in self.said:
            return False
        self.said = [*self.said, note]
        return True
