"""Separates news from what a page does anyway: varying between fetches, or flipping between runs.

A line that varies is not ignored. The words that all its wordings share are still watched, so a
new price shows even beside a random quotation.
"""

import hashlib
from collections import Counter
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from . import noise, shelf
from .compare import compare
from .page import PRICE, Change, Line, Note, has_price
from .snapshot import Snapshot, Spot, Trace

# A pool of five looks fixed in four fetches 1 time in 125, and in ten 1 time in 2 million.
FETCHES = 4
MOST_FETCHES = 10

_MOST_VARIANTS = 30
_MOST_REMEMBERED = 1_000
_MOST_PRICES = 4
_SETTLED_RUNS = 2
# A version that has stood for longer than this many runs is no flip: going back is news.
_FLIP_RUNS = 3
_PRICE_FLIP_RUNS = 1


class Review(NamedTuple):
    """If `wants_another`, the rest is a best guess that one more fetch may improve."""

    changes: list[Change]
    notes: list[Note]
    snapshot: Snapshot
    wants_another: bool


def review(previous: Snapshot, fetches: list[list[Line]]) -> Review:
    """Compare this run's fetches with the snapshot. The first fetch is the next baseline."""
    lines = fetches[0]
    # Runs are counted only to date the history, so a page that never changes is never saved again.
    snapshot = replace(previous, lines=lines, runs=previous.runs + bool(previous.history))
    sieve = _Sieve(previous, fetches)
    raw = compare(previous.lines, lines) if previous.lines else []
    changes = [news for change in raw if (news := sieve.sift(change))]
    snapshot.shelf, repriced = shelf.review(previous.shelf, fetches, changes)
    changes += repriced
    snapshot.spots, settled, notes = sieve.spots()
    snapshot.strays = sieve.strays()
    if (example := _varying_text(fetches)) and snapshot.first_time("varies") and not notes:
        text = (
            "Part of this page changes on every fetch. That part is ignored; the rest is watched."
        )
        notes.append(Note(text, example))
    reported, snapshot.history, went_back = _drop_flips(changes + settled, snapshot)
    if went_back and snapshot.first_time("flips"):
        text = (
            "This page went back to an earlier version. While it flips between two versions,"
            " that is not reported again; a third version will be."
        )
        notes.append(Note(text))
    in_doubt = bool(changes) or not previous.lines or sieve.has_unconfirmed_spots
    enough = MOST_FETCHES if snapshot.spots or snapshot.strays or previous.spots else FETCHES
    return Review(reported, notes, snapshot, in_doubt and len(fetches) < enough)


def _varying_text(fetches: list[list[Line]]) -> tuple[str, ...]:
    first = {line.text for line in fetches[0]}
    for other in fetches[1:]:
        if odd := first ^ {line.text for line in other}:
            return (next(line.text for line in fetches[0] + other if line.text in odd),)
    return ()


def _key(line: Line, placed: bool = False) -> str:
    """A line's identity. A price is another price under another plan."""
    path = line.path[-1:] if placed or has_price(line.text) else ()
    name = repr((path, noise.squash(noise.mask(line)))).encode()
    return hashlib.blake2b(name, digest_size=8).hexdigest()


def _bags(variants: list[str]) -> list[Counter[str]]:
    return [Counter(noise.words(Line(text))) for text in variants if text]


def _is_filler(variants: list[str]) -> bool:
    """Whether the wordings have next to nothing in common, as with a pool of testimonials."""
    texts = {text for text in variants if text}
    if len({PRICE.sub("", text) for text in texts}) < 2:
        return False
    shares_a_price = reduce(and_, (set(PRICE.findall(text)) for text in texts))
    return not shares_a_price and reduce(and_, _bags(variants)).total() < 3


def _is_passing(variants: list[str]) -> bool:
    """Whether such a line may come or go unremarked."""
    return "" in variants or _is_filler(variants)


def _only_varies(old: list[str], new: list[str]) -> bool:
    """Whether two sets of wordings could come from one unchanged line."""
    if (set(old) & set(new)) - {""}:
        return True
    old_bags, new_bags = _bags(old), _bags(new)
    gained = reduce(and_, new_bags) - reduce(or_, old_bags)
    lost = reduce(and_, old_bags) - reduce(or_, new_bags)
    return len(old_bags) + len(new_bags) > 2 and not gained and not lost


def _unique(items: list[str], most: int) -> list[str]:
    return list(dict.fromkeys(reversed(items)))[:most][::-1]


class _Sieve:
    """What varied in this run's fetches, held against what has varied before."""

    def __init__(self, previous: Snapshot, fetches: list[list[Line]]) -> None:
        self.previous = previous
        self.known_strays = set(previous.strays)
        self.varied: dict[Line, list[str]] = {}
        self.elsewhere: dict[str, Line] = {}
        self.visitors: list[Line] = []
        for other in fetches[1:]:
            for line, instead in compare(fetches[0], other):
                if instead:
                    self.elsewhere[_key(instead)] = instead
                if line:
                    wordings = self.varied.setdefault(line, [line.text])
                    wordings.append(instead.text if instead else "")
                elif instead:
                    self.visitors.append(instead)
        # The spots of earlier runs, under the lines that now stand in them.
        self.inherited: dict[Line, Spot] = {}
        if previous.spots:
            keys = {line: _key(line) for line in fetches[0]}
            self.inherited = {
                line: previous.spots[key] for line, key in keys.items() if key in previous.spots
            }
        self.was_probed = len(fetches) >= MOST_FETCHES
        self.has_unconfirmed_spots = any(line not in self.varied for line in self.inherited)

    def sift(self, change: Change) -> Change | None:
        """What is left of a change once rotation is allowed for."""
        before, after = change
        spot = self.previous.spots.get(_key(before)) if before and self.previous.spots else None
        old = spot.variants if spot else [before.text] if before else []
        new = self.varied.get(after, [after.text]) if after else []
        if before and after and (spot or len(new) > 1) and _only_varies(old, new):
            self.inherited[after] = Spot(old)
            self.has_unconfirmed_spots |= after not in self.varied
            return None
        if all(len(set(side)) > 2 and "" not in side for side in (old, new)):
            return change  # With this many wordings, even one shared word is no coincidence.
        may_go = not before or _is_passing(old) or self._is_elsewhere(before)
        may_come = not after or _is_passing(new) or self._is_known(after)
        if may_go and may_come:
            if after and after not in self.varied:
                self.inherited[after] = Spot([after.text, ""])
            return None
        return Change(before, None if may_come and not change.is_price else after)

    def _is_elsewhere(self, line: Line) -> bool:
        return bool(self.elsewhere) and _key(line) in self.elsewhere

    def _is_known(self, line: Line) -> bool:
        return bool(self.known_strays) and _key(line) in self.known_strays

    def spots(self) -> tuple[dict[str, Spot], list[Change], list[Note]]:
        """The spots to remember, the experiments that have ended, and notes on varying prices."""
        spots, settled, notes = {}, [], []
        for line in [*self.varied, *(line for line in self.inherited if line not in self.varied)]:
            known = self.inherited.get(line, Spot([]))
            now = self.varied.get(line, [line.text])
            variants = _unique(known.variants + now, _MOST_VARIANTS)
            steady = 0 if line in self.varied else known.steady_runs + self.was_probed
            if steady < _SETTLED_RUNS:
                spots[_key(line)] = Spot(variants, steady)
            elif len(variants) == 2 and _key(line, placed=True) not in self.previous.history:
                settled.append(
                    Change(line._replace(text=variants[0]) if variants[0] else None, line)
                )
            if _shows_new_price(known.variants, now):
                shown = tuple(dict.fromkeys(text for text in now if text))[:_MOST_PRICES]
                notes.append(Note("A price varies between fetches.", shown, line.path[-1:]))
        # On a shop's carousel every product comes and goes; an offer is one of few.
        offers = tuple(
            line.text
            for key, line in self._optional().items()
            if has_price(line.text) and key not in self.known_strays
        )
        if offers and len(self.strays()) < _MOST_PRICES:
            notes.append(Note("A price is shown on only some fetches.", offers[:_MOST_PRICES]))
        return spots, settled, notes

    def _optional(self) -> dict[str, Line]:
        absent = [line for line, variants in self.varied.items() if "" in variants]
        return {_key(line): line for line in self.visitors + absent}

    def strays(self) -> list[str]:
        keys = self.previous.strays + list(self._optional())
        for line, variants in self.varied.items():
            if _is_filler(variants):
                keys += [_key(line._replace(text=text)) for text in variants if text]
        return _unique(keys, _MOST_REMEMBERED)


def _shows_new_price(known: list[str], now: list[str]) -> bool:
    old, new = ({tuple(PRICE.findall(text)) for text in texts if text} for texts in (known, now))
    if len(new) < 2 or len(set(map(len, new))) > 1:
        return False
    if (len(old) > 1 and new <= old) or len(old) >= _MOST_PRICES:
        return False
    rest = [PRICE.sub("", text) for text in now if text]
    return len(set(rest)) == 1 or not _is_filler(rest)


def _drop_flips(
    changes: list[Change], snapshot: Snapshot
) -> tuple[list[Change], dict[str, Trace], bool]:
    """Report the first return to a recent version, and none after it."""
    reported, went_back = [], False
    traces: dict[str, Trace] = {}
    for change in changes[:_MOST_REMEMBERED]:
        keys = [_key(line, placed=True) for line in change.lines]
        known = [snapshot.history[key] for key in keys if key in snapshot.history]
        hold = _PRICE_FLIP_RUNS if change.is_price else _FLIP_RUNS
        is_recent = any(snapshot.runs - trace.run <= hold for trace in known)
        is_return = is_recent and len(known) == len(keys)
        flips = is_recent and (all if change.is_price else any)(trace.flips for trace in known)
        if not (is_return and flips):
            reported.append(change)
            went_back |= is_return
        flag = is_return or (flips and not change.is_price)
        traces |= dict.fromkeys(keys, Trace(snapshot.runs, flag))
    history = sorted((snapshot.history | traces).items(), key=lambda entry: entry[1].run)
    return reported + changes[_MOST_REMEMBERED:], dict(history[-2 * _MOST_REMEMBERED :]), went_back
