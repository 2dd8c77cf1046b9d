"""Scores Competitor Watch on labelled pairs of pages: `python -m benchmarks.watch_score DIR`.

DIR holds index.json, a list of {name, label, must_mention}, and NAME/before.html and after.html.
A label is `noise`, `change` or `unreadable`. Each pair is served on loopback, before on one run and
after on the next, and is judged by the report. It exits 1 if any pair is wrong.
"""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

from aiohttp import web

from smallhours_runner.tools import net
from tests.watch.web import Site, Watch

WRONG = {"noise": "false alarms", "change": "misses", "unreadable": "unreadable pages not named"}


def is_right(case, week):
    [outcome] = week.findings.outcomes
    if case["label"] == "noise":
        return outcome.status == "compared" and not week.message
    if case["label"] == "unreadable":
        return outcome.status == "unreadable"
    phrase, report = ("".join(text.split()) for text in (case["must_mention"], week.report))
    return bool(outcome.changes) and phrase in report


def reply(path):
    body = path.read_bytes()
    return lambda request: web.Response(body=body, content_type="text/html")


async def score(folder):
    total, wrong = Counter(), Counter()
    async with Site() as site, net.open_session(net.parse_allow("127.0.0.1")) as session:
        for case in json.loads((folder / "index.json").read_bytes()):
            watch = Watch(session, site)
            for version in ("before", "after"):
                week = await watch.run(reply(folder / case["name"] / f"{version}.html"))
            total[case["label"]] += 1
            if not is_right(case, week):
                wrong[case["label"]] += 1
                print(f"WRONG: {case['name']} is labelled {case['label']}\n{week.report}")
    for label, name in WRONG.items():
        print(f"{name}: {wrong[label]} of {total[label]}")
    return wrong.total()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(1 if asyncio.run(score(Path(sys.argv[1]))) else 0)
