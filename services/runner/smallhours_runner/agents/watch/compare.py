"""Finds what changed between two versions of a page, in time linear in their size.

Lines are matched by their text and not their position, so order is ignored. The noise rules are
slow, and see only the few lines that are left over.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cache, cached_property

from . import counters, noise
from .page import PRICE, Change, Line, has_price

_PLAN_WORDS = re.compile(r"\b(?:plans?|pricing|enterprise|tier|limits?|quotas?)\b", re.IGNORECASE)
_PLAN_NAME = re.compile(
    "free|hobby|lite|personal|starter|basic|essentials?|standard|plus|pro|premium|growth|scale"
    "|team|business|ultimate",
    re.IGNORECASE,
)
_LOOK_AHEAD = 8
_SIMILAR = 0.4
_NEARLY_EQUAL = 0.8
_SUGGESTION_LINES = 30


class _Version:
    """One side of a comparison. `left` holds the indexes of the lines not matched yet."""

    def __init__(self, lines: list[Line], start: int, stop: int) -> None:
        self.lines = lines
        self.left = dict.fromkeys(range(start, stop))
        self.key = cache(self._key)

    def _key(self, line: Line) -> str:
        in_plan = (
            line.path in self.priced_paths
            or (len(line.path) > 1 and line.path[:-1] in self.priced_paths)
            or any(map(_PLAN_WORDS.search, (*line.path[-2:], line.text)))
            or any(map(_PLAN_NAME.fullmatch, line.path[-2:]))
        )
        return noise.squash(noise.mask(line, in_plan))

    @cached_property
    def priced_paths(self) -> set[tuple[str, ...]]:
        return {line.path for line in self.lines if has_price(line.text)}

    @cached_property
    def headings(self) -> Counter[str]:
        return Counter(name for line in self.lines for name in line.path)

    @cached_property
    def places(self) -> set[Line]:
        return set(map(_place, self.lines))

    def gaps(self, name: Callable[[int], int]) -> dict[int, list[int]]:
        """Runs of unmatched lines, each under the name of the matched line before it."""
        gaps: dict[int, list[int]] = defaultdict(list)
        anchor = -1
        for index in self.left:
            if index - 1 not in self.left:
                anchor = name(index - 1)
            gaps[anchor].append(index)
        return gaps


def compare(before: list[Line], after: list[Line]) -> list[Change]:
    """The changes that are not noise, in the order of the page."""
    head, tail = _common_ends(before, after)
    old, new = _Version(before, head, len(before) - tail), _Version(after, head, len(after) - tail)
    if not old.left and not new.left:
        return []
    partners = _match(old, new, _as_written)
    _settle_closing_text(old, new)
    # A line with only its price changed is one edit, wherever it now stands.
    repriced = dict(_pairs(old, new, _without_prices, _prices_differ))
    partners |= _match(old, new, lambda side, line: side.key(line))
    partners |= {j: i for i, j in repriced.items()}
    found = [(j, Change(before[i], after[j])) for i, j in repriced.items()]
    removed, added = old.gaps(lambda index: index), new.gaps(lambda i: partners.get(i, i))
    for anchor, gap in removed.items():
        # The same words, cut into lines at other points.
        if (
            (other := added.get(anchor))
            and _joined(old, gap) == _joined(new, other)
            and _same_place(before[gap[0]], after[other[0]], old, new)
            and not counters.was_cut(_text(old, gap), _text(new, other))
        ):
            _settle(old, gap, new, other)
    for anchor in removed.keys() | added.keys():
        olds = [i for i in removed.get(anchor, []) if i in old.left]
        news = [j for j in added.get(anchor, []) if j in new.left]
        if (not news and _are_copies(old, olds, new)) or (not olds and _are_copies(new, news, old)):
            continue
        place = news[0] if news else anchor
        changes = _align([before[i] for i in olds], [after[j] for j in news])
        found += [(place, change) for change in changes if _is_news(change, old, new)]
    return [change for _, change in sorted(found, key=lambda entry: entry[0])]


def _as_written(side: _Version, line: Line) -> str:
    return side.key(line) if line.zone == "data" else line.text


def _without_prices(_: _Version, line: Line) -> object:
    return line.path[-2:], None if line.zone == "data" else PRICE.sub("$", line.text)


def _prices_differ(before: Line, after: Line) -> bool:
    return before.zone == "data" or noise.amounts(before.text) != noise.amounts(after.text)


def _common_ends(before: list[Line], after: list[Line]) -> tuple[int, int]:
    most = min(len(before), len(after))
    head = next((i for i in range(most) if before[i] != after[i]), most)
    rest = most - head
    return head, next((i for i in range(rest) if before[-1 - i] != after[-1 - i]), rest)


def _settle_closing_text(old: _Version, new: _Version) -> None:
    """Closing text falls under whichever section now comes last, and that is not a move."""
    for i, j in zip(*(reversed(range(len(side.lines))) for side in (old, new)), strict=False):
        line = old.lines[i]
        if line.text != new.lines[j].text:
            return
        if i in old.left and j in new.left and line.zone != "data" and not has_price(line.text):
            _settle(old, [i], new, [j])


def _pairs(
    old: _Version,
    new: _Version,
    key: Callable[[_Version, Line], object],
    accept: Callable[[Line, Line], bool] = lambda *_: True,
) -> Iterator[tuple[int, int]]:
    """Take out and yield the pairs of leftover lines that have one key."""
    if not old.left or not new.left:
        return
    waiting: dict[object, deque[int]] = defaultdict(deque)
    for i in old.left:
        waiting[key(old, old.lines[i])].append(i)
    for j in list(new.left):
        queue = waiting.get(key(new, new.lines[j]))
        if queue and accept(old.lines[queue[0]], new.lines[j]):
            i = queue.popleft()
            _settle(old, [i], new, [j])
            yield i, j


def _match(old: _Version, new: _Version, text: Callable[[_Version, Line], str]) -> dict[int, int]:
    """Match equal lines, those under the same headings first. Maps new indexes to old."""

    def accept(before: Line, after: Line) -> bool:
        is_cut = before.text != after.text and counters.was_cut(before.text, after.text)
        return not is_cut and _same_place(before, after, old, new)

    partners = {}
    for depth in (3, 2, 1, 0):

        def key(side: _Version, line: Line, depth: int = depth) -> object:
            return line.path[-depth:] if depth else (), text(side, line)

        for i, j in _pairs(old, new, key, accept):
            partners[j] = i
    return partners


def _settle(old: _Version, olds: list[int], new: _Version, news: list[int]) -> None:
    for side, indexes in ((old, olds), (new, news)):
        for index in indexes:
            del side.left[index]


def _same_place(before: Line, after: Line, old: _Version, new: _Version) -> bool:
    """False if the line left one heading for another. A renamed heading is not a move."""
    if before.path == after.path:
        return True
    if {before.zone, after.zone} & {"menu", "footer"} and not has_price(after.text):
        return True
    return not (
        any(name in new.headings for name in before.path if name not in after.path)
        and any(name in old.headings for name in after.path if name not in before.path)
    )


def _joined(side: _Version, gap: list[int]) -> str:
    return "".join(side.key(side.lines[index]) for index in gap)


def _text(side: _Version, gap: list[int]) -> str:
    return " ".join(side.lines[index].text for index in gap)


def _align(olds: list[Line], news: list[Line]) -> Iterator[Change]:
    """Pair each old line of a gap with the new line that it most resembles."""
    bags = [set(line.text.lower().split()) for line in news] if olds else []
    # As many lines came as went: most likely each was edited in place.
    similar = _NEARLY_EQUAL if len(olds) == len(news) else _SIMILAR
    unpaired: list[Line] = []
    start = 0
    for line in olds:
        bag = set(line.text.lower().split())
        nearby = range(start, min(start + _LOOK_AHEAD, len(news)))
        scores = {j: 2 * len(bag & bags[j]) / (len(bag) + len(bags[j])) for j in nearby}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best] < similar or line.zone != news[best].zone:
            unpaired.append(line)
            continue
        yield from _in_order(unpaired, news[start:best])
        yield Change(line, news[best])
        unpaired, start = [], best + 1
    yield from _in_order(unpaired, news[start:])


def _in_order(olds: list[Line], news: list[Line]) -> Iterator[Change]:
    paired = 0
    for old, new in zip(olds, news, strict=False):
        if old.zone != new.zone or (old.path != new.path and len(olds) != len(news)):
            break
        yield Change(old, new)
        paired += 1
    yield from (Change(line, None) for line in olds[paired:])
    yield from (Change(None, line) for line in news[paired:])


def _place(line: Line) -> Line:
    return line._replace(path=line.path[-2:] if line.zone in ("main", "data") else ())


def _is_news(change: Change, old: _Version, new: _Version) -> bool:
    before, after = change
    if all(noise.is_interface(line.text) for line in change.lines):
        return False
    if all(_is_suggestion(line, old, new) for line in change.lines):
        return False
    if before and after:
        return not noise.is_same(before, after)
    return not noise.is_all_noise(change.lines[0])


def _are_copies(side: _Version, gap: list[int], other: _Version) -> bool:
    """A repeat of what is already there is layout: a carousel, a phone menu, a contents list."""
    lines = [side.lines[index] for index in gap]
    if len(gap) == 1:
        # A lone repeat may be a feature that one more plan has gained, or one more menu.
        return lines[0] in (*side.lines[gap[0] - 1 : gap[0]], *side.lines[gap[0] + 1 : gap[0] + 2])
    is_contents = len(lines) > 2 and all(line.text in other.headings for line in lines)
    return is_contents or all(_place(line) in other.places for line in lines)


def _is_suggestion(line: Line, old: _Version, new: _Version) -> bool:
    """Whether the line is in a short, standing box such as "Related articles"."""
    return any(
        noise.SUGGESTIONS.fullmatch(name)
        and all(0 < side.headings[name] <= _SUGGESTION_LINES for side in (old, new))
        for name in line.path
    )
