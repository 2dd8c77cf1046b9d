"""Times extracting and comparing, beside changedetection.io's `html_to_text`, and how it scales.

    uv run --no-project --with changedetection.io --with selectolax \\
        benchmarks/watch_speed.py DIR

DIR is a folder of pairs, as for watch_score. Only that one function of the peer is called: the
program itself contacts outside hosts. Times are CPU time, so a busy machine disturbs them little.
"""

import contextlib
import random
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "services/runner"))

from smallhours_runner.agents.watch.compare import compare
from smallhours_runner.agents.watch.page import Unreadable
from smallhours_runner.agents.watch.readable import read


def milliseconds(function, *args, repeats=9):
    samples = []
    for _ in range(repeats):
        began = time.process_time()
        function(*args)
        samples.append((time.process_time() - began) * 1000)
    return statistics.median(samples)


def check(baseline, html):
    with contextlib.suppress(Unreadable):
        compare(baseline, read(html, "text/html", "", baseline))


def ours(before, after, repeats=9):
    return milliseconds(check, read(before, "text/html", "", []), after, repeats=repeats)


def rows(count, price=lambda n: 5, shuffle=False):
    cells = [f"<tr><td>Spare part {n}</td><td>${price(n)}.50</td></tr>" for n in range(count)]
    if shuffle:
        random.Random(0).shuffle(cells)
    return f"<table>{''.join(cells)}</table>"


SHAPES = {
    "rows, shuffled, one edit": lambda n: (rows(n), rows(n, lambda i: 5 + (i == 7), True)),
    "rows, every price changed": lambda n: (rows(n), rows(n, lambda i: 6)),
    "levels of nesting": lambda n: ("<div>a" * n + "$5", "<div>a" * n + "$6"),
    "words in one paragraph": lambda n: ("part 12 " * n + "$5", "part 12 " * n + "$6"),
}


def main(folder):
    from changedetectionio.html_tools import html_to_text

    mine, theirs = [], []
    for pair in sorted(path.parent for path in folder.glob("*/after.html")):
        before, after = ((pair / f"{name}.html").read_text("utf-8") for name in ("before", "after"))
        mine.append(ours(before, after))
        theirs.append(milliseconds(html_to_text, after))
    print(f"{len(mine)} pages, mean ms a page")
    print(f"  extract and compare  {statistics.mean(mine):6.2f}")
    print(f"  html_to_text         {statistics.mean(theirs):6.2f}")
    print(f"  ratio                {sum(theirs) / sum(mine):6.1f}")
    sizes = (10_000, 20_000, 40_000, 80_000)
    print(f"{'ms for':28}{''.join(f'{size:>9,}' for size in sizes)}")
    for name, make in SHAPES.items():
        print(f"  {name:26}{''.join(f'{ours(*make(size), repeats=1):9.0f}' for size in sizes)}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
