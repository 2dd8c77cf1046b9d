"""A 200-page Competitor Watch through all three services: a first, a quiet and a busy run."""

import time

from benchmarks import bench
from tests.watch.web import Site

PAGES = 200


def _page(number, price):
    sections = "".join(
        f"<section><h2>Topic {n}</h2><p>{f'Page {number} says a thing about topic {n}. ' * 8}</p>"
        f"<ul>{''.join(f'<li><a href=/x>Item {n}.{i}</a></li>' for i in range(6))}</ul></section>"
        for n in range(60)
    )
    return f"<h1>Product {number}</h1><p>${price} a month</p>{sections}"


async def smallhours(server_url):
    """Seconds from trigger to commit, for pages of 40 KB on one loopback host."""
    async with Site() as site, bench.stack(server_url, SMALLHOURS_FETCH_ALLOW="127.0.0.1") as stack:
        api = stack.api()
        urls = "\n".join(site.url(f"/{number}") for number in range(PAGES))
        await api.PutFile(path="watchlist.csv", content=urls.encode())
        fields = {"agent_id": "competitor-watch", "prompt": "Watch them.", "when": "weekly"}
        schedule = (await api.CreateSchedule(schedule=fields)).schedule
        seconds = {}
        for name, price, expected in (
            ("first", 10, f"first snapshot of {PAGES} pages"),
            ("quiet", 10, f"No changes on {PAGES} pages"),
            ("all_changed", 12, f"{PAGES} changes on {PAGES} pages"),
        ):
            site.pages = {f"/{number}": _page(number, price) for number in range(PAGES)}
            began = time.perf_counter()
            await stack.ended((await api.TriggerSchedule(id=schedule.id)).firing.id)
            seconds[name] = time.perf_counter() - began
            if expected not in (await api.GetFile(path="reports/latest.md")).content.decode():
                raise SystemExit(f"the report of the {name} run does not say: {expected}")
            settled = "SELECT count(*) = 0 FROM scheduler.firings WHERE outcome <= 2"
            await bench.wait_for(stack, settled)
        return seconds
