import pytest
from playwright.async_api import async_playwright

from smallhours.console.server import serving
from tests.console.visitors import Visitor, launch


@pytest.fixture
async def console(cluster):
    """The page, whose one-time link signs in as the admin key acting for `user-1`."""
    own = {"SMALLHOURS_API_KEY": cluster.admin_key, "SMALLHOURS_USER": "user-1"}
    async with serving(cluster.env | own, "127.0.0.1", 0) as console:
        yield console


@pytest.fixture
async def visitor(console):
    async with Visitor(console.url) as visitor:
        yield visitor


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright:
        browser = await launch(playwright) or pytest.skip("chromium is not on PATH")
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser, console):
    """A tab that fails its test if it asks another site for anything or logs an error."""
    context = await browser.new_context(base_url=console.url)
    context.set_default_timeout(30_000)
    page, faults = await context.new_page(), []
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith(console.url) or faults.append(sent.url))
    yield page
    await context.close()
    assert not faults
