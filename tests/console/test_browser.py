"""The page in real Chromium."""

import re

from playwright.async_api import expect

from smallhours.scheduler.v1 import schedule_pb2 as pb
from tests.console.visitors import user_key
from tests.harness import until
from tests.harness.model import call, stall
from tests.scheduler import steps

expect.set_options(timeout=30_000)

SCRIPT = "<script>document.title = 'taken'</script>"
REPORT = f"""# Prices

| Plan | Price |
|---|--:|
| Team | **$59** |

{SCRIPT} <img src="http://127.0.0.1:9/a.png"> ![b](http://127.0.0.1:9/b.png)
[c](javascript:alert(1))
"""


async def tab_to(page, name):
    for _ in range(40):
        await page.keyboard.press("Tab")
        label = "(n => n.ariaLabel ?? n.innerText ?? '')(document.activeElement)"
        if (await page.evaluate(label)).startswith(name):
            await expect(page.locator(":focus")).to_have_css("outline-style", "solid")
            return
    raise AssertionError(f"the keyboard never reached {name}")


async def test_a_person_signs_in_pauses_and_resumes_by_keyboard_alone(api, page):
    schedule, key = await steps.book(api), (await user_key(api)).secret
    await page.goto("/")
    await expect(page.get_by_label("API key")).to_be_focused()
    await page.keyboard.type(key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("article")).to_contain_text(schedule.description)

    await tab_to(page, "Pause:")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_have_text("Paused “Stand-up”.")
    assert (await steps.get(api, schedule)).state == pb.SCHEDULE_STATE_PAUSED

    # The keyboard carries on from the same row.
    await page.wait_for_load_state()
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("link", name="Stand-up", exact=True)).to_be_focused()
    await tab_to(page, "Resume:")
    await page.keyboard.press("Space")
    await expect(page.get_by_role("status")).to_have_text("Resumed “Stand-up”.")
    assert (await steps.get(api, schedule)).state == pb.SCHEDULE_STATE_ACTIVE

    [cookie] = await page.context.cookies()
    assert key not in cookie["value"] + await page.content()
    assert await page.evaluate("document.cookie") == ""
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("API key")).to_be_visible()


async def test_a_report_reads_well_and_markup_in_it_or_a_prompt_stays_text(api, console, page):
    await steps.book(api, name=SCRIPT, prompt=REPORT)
    await page.goto(console.link)
    await page.get_by_role("link", name=SCRIPT, exact=True).click()
    await expect(page.locator(".prompt")).to_contain_text(SCRIPT)

    await page.get_by_role("button", name="Run now").click()
    report = page.locator(".prose")
    await expect(report.get_by_role("heading", name="Prices")).to_be_visible()
    await expect(report.get_by_role("cell", name="$59")).to_have_css("text-align", "right")
    await expect(report).to_contain_text(f'{SCRIPT} <img src="http://127.0.0.1:9/a.png">')
    await expect(page.locator("main").locator("script, img, [href^=javascript]")).to_have_count(0)
    await expect(page).to_have_title(f"{SCRIPT} · Smallhours")


async def test_the_banner_shows_while_no_sweeper_is_alive(cluster, console, page):
    await cluster.start(SMALLHOURS_SWEEP="off")
    await page.goto(console.link)
    await expect(page.get_by_role("alert")).to_contain_text("No sweeper is alive")

    await steps.sweep_once(cluster)

    async def gone():
        await page.reload()
        return not await page.get_by_role("alert").count()

    await until(gone)
    await expect(page.get_by_role("heading", name="No routines yet")).to_be_visible()


async def test_a_transcript_follows_a_run_that_is_under_way(model, api, console, page):
    slow = stall("Reading the alerts")
    model.script(call("write_file", path="notes.md", content="x"), slow)
    schedule = await steps.book(api, agent_id=await steps.paid_agent(api))
    await page.goto(console.link)
    await page.get_by_role("button", name="Run now").click()
    await page.get_by_role("link", name=schedule.name, exact=True).click()
    await page.locator(".firings a").click()

    await expect(page.locator(".steps")).to_contain_text("Reading the")
    await expect(page.locator("h1 .badge")).to_have_text("Running")
    await page.locator("summary").click()
    slow.then.set()
    await expect(page.locator("h1 .badge")).to_have_text("Succeeded")
    await expect(page.locator("summary")).to_be_focused()
    await expect(page.locator("details pre").first).to_be_visible()
    await expect(page.locator("details pre").first).to_have_text(re.compile('"path": "notes.md"'))


async def test_no_page_scrolls_sideways_on_a_phone(api, console, page):
    wide = f"{'w' * 500}\n\n|{'column|' * 30}\n|{'-|' * 30}\n\n    {'code ' * 100}"
    schedule = await steps.book(api, name="W" * 200, prompt=wide, labels={"k" * 63: "v" * 200})
    await api.PutAgent(agent={"id": "a" * 63, "description": "d" * 500})
    await api.PutFile(path=f"{'p' * 200}.md", content=wide.encode())
    await api.TriggerSchedule(id=schedule.id)
    [firing] = await steps.settled(api, schedule)
    await page.goto(console.link)
    routine, run = f"/routines/{schedule.id}", f"/runs/{firing.id}"
    file = f"{run}/file?path={'p' * 200}.md"
    for path in ("/", "/everyone", routine, f"{routine}/delete", run, file, f"/agents/{'a' * 63}"):
        await page.goto(path)
        for width in (320, 720, 1130):
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate("document.documentElement.scrollWidth") <= width, path
