import asyncio
import os
import signal
import time

import pytest
from aiohttp import web

from smallhours_runner.agents.watch import fetching, worker
from smallhours_runner.agents.watch.page import Unreadable
from tests.watch.web import status

BODY = "<p>Pro is $10.</p>"


def robots(text):
    return lambda request: web.Response(text=text)


async def test_robots_txt_is_obeyed_also_after_a_redirect(watch, site):
    site.pages["/robots.txt"] = robots("User-agent: Smallhours\nDisallow: /private")
    week = await watch.run(status(302, Location="/private"))
    assert "robots.txt disallows" in week.message
    assert not site.hits("/private") and len(site.hits("/robots.txt")) == 1
    assert all(r.headers["User-Agent"].startswith("Smallhours/") for r in site.requests)


async def test_nothing_is_fetched_while_robots_txt_fails(watch, site):
    site.pages["/robots.txt"] = status(500)
    assert "HTTP 500 for robots.txt" in (await watch.run(BODY)).message
    assert not site.hits("/pricing")


async def test_a_short_retry_after_is_waited_out(watch):
    times = []

    def busy_once(request):
        times.append(time.monotonic())
        return status(503, Retry_After="1")(request) if len(times) == 1 else BODY

    assert "first snapshot" in (await watch.run(busy_once)).message
    assert times[1] - times[0] >= 0.99


async def test_a_host_that_asks_for_a_long_pause_is_left_alone(watch, site):
    site.pages = {f"/{n}": status(429, Retry_After="3600") for n in range(20)}
    watch.csv = "\n".join(map(site.url, site.pages))
    assert "20 pages not watched" in (await watch.run()).message
    assert len(site.requests) <= 2 + fetching.PER_HOST


async def test_a_host_gets_two_requests_at_once_and_no_more(watch, site):
    active, most, overlapped = 0, 0, asyncio.Event()

    async def slow(request):
        nonlocal active, most
        active += 1
        most = max(most, active)
        if active > 1:
            overlapped.set()
        await overlapped.wait()
        await asyncio.sleep(0.005)
        active -= 1
        return BODY

    site.pages = {f"/{n}": slow for n in range(8)}
    watch.csv = "\n".join(map(site.url, site.pages))
    await watch.run()
    assert most == fetching.PER_HOST


async def test_a_page_that_hangs_is_listed_and_the_others_are_reported(watch, site):
    await watch.run(BODY)
    site.pages["/hang"] = lambda request: asyncio.Event().wait()
    watch.csv += f"\n{site.url('/hang')}"
    week = await watch.run("<p>Pro is $12.</p>", seconds=3)
    assert "time limit" in week.message and "$12" in week.message


async def test_a_worker_that_dies_costs_one_page():
    with pytest.raises(Unreadable, match="too much time or memory"):
        await worker.call(signal.raise_signal, signal.SIGPROF)
    assert await worker.call(os.getpid) != os.getpid()
