"""Screenshots of every page, with real runs behind them: `python -m tests.console.showcase DIR`."""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright

from smallhours import sample
from smallhours.console.server import serving
from smallhours.stack import postgres
from tests.console.visitors import gone, launch
from tests.harness import Cluster
from tests.harness.databases import migrate_all
from tests.harness.model import Model, call, refuse, say
from tests.scheduler import steps

DIGEST = """## Three things for today

1. **Checkout latency** rose to 840 ms at 03:10 and recovered by 03:40.
2. Two pull requests have waited more than a day for review.
3. The [status page](https://status.example.com/history) lists maintenance on Thursday.

| Service | Errors | Change |
|---|--:|--:|
| checkout | 41 | +28 |
| search | 3 | -2 |
"""
LOOKS = {
    "light": ("light", 1280, 800),
    "dark": ("dark", 1280, 800),
    "phone": ("light", 390, 800),
}


@contextlib.asynccontextmanager
async def scratch_cluster():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        url = postgres.start(folder / "postgres", settings={"fsync": "off"})
        try:
            await migrate_all(url)
            async with Cluster(url, folder) as cluster:
                yield cluster
        finally:
            postgres.stop(folder / "postgres", immediate=True)


async def fire(api, schedule):
    before = len(await steps.firings(api, schedule))
    await api.TriggerSchedule(id=schedule.id)
    return (await steps.settled(api, schedule, before + 1))[-1]


async def furnish(cluster, model, site, gone_url):
    """Books and runs a week's worth of routines, and gives the path of each page."""
    api = cluster.api()
    tools = ["create_schedule", "list_files", "read_file", "write_file", "fetch_url"]
    about = "Reads the workspace and the web, and books routines."
    agent = {"id": "assistant", "instructions": "Be brief.", "description": about, "tools": tools}
    await api.PutAgent(agent=agent)
    await api.PutFile(path="alerts.txt", content=b"03:10 checkout p95 840 ms\n03:40 recovered\n")
    await api.AddCredit(pool="POOL_PURCHASED", amount_micros=25_000_000)

    async def book(name, when, agent_id="assistant", by=api, **fields):
        fields = {"prompt": name, "time_zone": "Europe/Berlin"} | fields
        return await steps.book(by, when, name=name, agent_id=agent_id, **fields)

    await book("Send the invoices", "0 9 L * *", "reminder", cluster.api("user-2"))
    broken = await book("Ticket summary", "30 17 * * 1-5")
    model.script(say("No open tickets.", usage=(9000, 300)), *[refuse(400, "Bad model.")] * 10)
    for _ in range(11):
        await fire(api, broken)
    paused = await book("Review open pull requests", "0 10 * * 1,4", "reminder")
    for _ in range(5):
        await fire(api, paused)
    await api.PauseSchedule(id=paused.id, note="Away until the 18th.")
    budget = {"amount_micros": 500_000, "period": "BUDGET_PERIOD_DAY"}
    alerts = await book("Check the error budget", "0 * * * *", budget=budget)
    for turn in range(14):
        quiet = call("finish_quietly")
        quiet.usage = (20_000, 100)
        model.script(say("Burn rate is 2.1.", usage=(20_000, 200)) if turn % 5 == 3 else quiet)
        await fire(api, alerts)

    channel = (await api.CreateChannel(name="Competitors")).channel.id
    await api.PutFile(channel_id=channel, path="watchlist.csv", content=site.watchlist)
    await api.CreateWebhook(webhook={"url": gone_url, "channel_id": channel})
    watch = await book(
        "Competitor pricing", "0 7 * * 1", "competitor-watch", channel_id=channel,
        prompt=sample.PROMPT,
    )  # fmt: skip
    model.respond = lambda _: refuse(400)
    await fire(api, watch)
    site.advance()
    changed = await fire(api, watch)

    budget = {"amount_micros": 5_000_000, "period": "BUDGET_PERIOD_MONTH"}
    prompt = "Read last night's alerts, and tell me the three things that matter."
    digest = await book("Morning digest", "0 8 * * 1-5", budget=budget, prompt=prompt)
    for turn in range(12):
        write = call("write_file", path="digest.md", content=DIGEST)
        worked = call("list_files"), call("read_file", path="alerts.txt"), write
        model.script(*([refuse(400)] if turn == 4 else [*worked, say(DIGEST, usage=(90_000, 400))]))
        latest = await fire(api, digest)
    failed = (await steps.firings(api, broken))[-1]
    return {
        "routines": "/",
        "everyone": "/everyone",
        "routine": f"/routines/{digest.id}",
        "watch": f"/routines/{watch.id}",
        "switched-off": f"/routines/{broken.id}",
        "run": f"/runs/{latest.id}",
        "failed-run": f"/runs/{failed.id}",
        "report": f"/runs/{changed.id}/file?path=reports/latest.md",
        "delete": f"/routines/{digest.id}/delete",
        "agents": "/agents",
        "agent": "/agents/assistant",
    }


async def photograph(page, folder, paths):
    for name, path in paths.items():
        await page.goto(path)
        for look, (scheme, width, height) in LOOKS.items():
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size({"width": width, "height": height})
            await page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)


async def main(folder):
    async with contextlib.AsyncExitStack() as exits:
        site = exits.enter_context(sample.serve())
        cluster = await exits.enter_async_context(scratch_cluster())
        model = await exits.enter_async_context(Model())
        cluster.env |= model.env | {"SMALLHOURS_FETCH_ALLOW": "127.0.0.1"}
        await cluster.spawn()
        own = {"SMALLHOURS_API_KEY": cluster.admin_key, "SMALLHOURS_USER": "user-1"}
        console = await exits.enter_async_context(serving(cluster.env | own, "127.0.0.1", 0))
        browser = await launch(await exits.enter_async_context(async_playwright()))
        page = await browser.new_page(base_url=console.url)

        await photograph(page, folder, {"sign-in": "/"})
        await page.goto(console.link)
        await photograph(page, folder, {"empty": "/"})
        paths = await furnish(cluster, model, site, await exits.enter_async_context(gone()))
        await photograph(page, folder, paths)

        await cluster.stop("scheduler")
        await photograph(page, folder, {"down": "/"})
        await cluster.sql.execute("DELETE FROM scheduler.sweeps")
        await cluster.spawn("scheduler", SMALLHOURS_SWEEP="off")
        await photograph(page, folder, {"no-sweeper": "/"})


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    asyncio.run(main(Path(sys.argv[1])))
