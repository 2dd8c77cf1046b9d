"""A page over successive runs, fetched from a real server."""

import itertools
import random

import pytest
from aiohttp import web

from tests.watch.web import page, status

A, B, C = (f"<h2>Pro</h2><p>${price} a month</p>" for price in (10, 12, 15))
ARTICLE = "".join(f"<p>Clause {n} sets out one more of our long terms.</p>" for n in range(60))
QUOTES = ["We love it.", "Saved our week!", "Simply the best tool.", "Never going back", "Wow."]


async def test_the_first_run_takes_snapshots_and_says_so(watch):
    first = await watch.run(A)
    assert "first snapshot of 1 page" in first.message and not first.changes
    assert not (await watch.run()).message


async def test_a_row_added_later_gets_its_own_first_snapshot(watch, site):
    await watch.run(A)
    site.pages["/new"] = C
    watch.csv += f"\n{site.url('/new')}"
    week = await watch.run(B)
    assert "first snapshot of 1 page" in week.message
    assert week.changes == [("$10 a month", "$12 a month")]


async def test_prices_come_first_and_menus_last(watch):
    body = "<nav>{}</nav><h2>Terms</h2><p>{}</p><h2>Pro</h2><p>{}</p>"
    await watch.run(body.format("Docs", "Refunds allowed", "$10"))
    week = await watch.run(body.format("Guides", "No refunds", "$12"))
    assert [after for _, after in week.changes] == ["$12", "No refunds", "Guides"]
    assert "- **Price**, `Pro`\n  - Before: `$10`\n  - After: `$12`" in week.report


async def test_a_429_leaves_the_baseline_untouched(watch):
    await watch.run(A)
    assert "Could not read it: the site is limiting" in (await watch.run(status(429))).message
    assert not (await watch.run(A)).message


async def test_a_page_is_gone_once_then_listed_then_back_once(watch):
    await watch.run(A)
    assert "gone" in (await watch.run(status(404))).message
    still = await watch.run()
    assert not still.message and "gone (HTTP 404)" in still.report
    back = await watch.run(A)
    assert "is back" in back.message and not back.changes
    assert not (await watch.run()).message


def tagged(body, etag):
    def answer(request):
        if request.headers.get("If-None-Match") == etag:
            return web.Response(status=304)
        return web.Response(text=page(body), content_type="text/html", headers={"ETag": etag})

    return answer


async def test_an_unchanged_page_costs_one_conditional_request(watch, site):
    await watch.run(tagged(A, '"a"'))
    site.requests.clear()
    assert "No changes on 1 page" in (await watch.run()).report
    assert [r.headers["If-None-Match"] for r in site.hits("/pricing")] == ['"a"']
    assert (await watch.run(tagged(B, '"b"'))).changes


def raw(body, content_type="text/html"):
    return lambda request: web.Response(body=body, headers={"Content-Type": content_type})


STAND_INS = [
    ("<div id=root></div><script src=app.js></script>", "only in a browser"),
    ("<noscript>You need to enable JavaScript to run this app.</noscript>", "only in a browser"),
    ("<nav>Docs</nav><main>Loading…</main><footer>Acme</footer><script></script>", "in a browser"),
    (raw(page("<p>Checking the connection.</p>", "Just a moment...").encode()), "bot wall"),
    ("<h1>acme.test</h1><p>Verify you are human by completing the action below.</p>", "bot wall"),
    ("<form><label>Email</label><input type=password><button>Go</button></form>", "login"),
    ("<nav>Docs</nav><h1>Sorry, this page isn’t available</h1><footer>Acme</footer>", "error page"),
    ("<h1>404 - Page not found</h1><p>Try the search.</p>", "error page"),
    (raw(random.Random(0).randbytes(3000)), "binary"),
    (raw(b"%PDF-1.7", "application/pdf"), "PDF"),
    (raw(b""), "empty"),
]


@pytest.mark.parametrize(("body", "cause"), STAND_INS)
async def test_a_stand_in_is_named_on_every_report_and_is_never_a_baseline(watch, body, cause):
    for _ in range(2):
        report = (await watch.run(body)).report
        assert cause in report and "Not watched" in report and "No change" not in report
    assert "first snapshot" in (await watch.run(A)).message
    assert cause in (await watch.run(body)).message
    assert (await watch.run(B)).changes == [("$10 a month", "$12 a month")]


@pytest.mark.parametrize(
    "body",
    [
        f"<h1>Page not found errors, explained</h1>{ARTICLE}",
        f"{A}<form><input type=password></form>",
        "<p>Hello.</p><script></script>",
        "<h1>Contact</h1><p>Oops! Something went wrong while submitting the form.</p>",
    ],
)
async def test_a_real_page_is_not_mistaken_for_a_stand_in(watch, body):
    assert "first snapshot" in (await watch.run(body)).message


async def test_a_page_that_loses_its_text_is_unreadable_but_a_farewell_is_news(watch):
    await watch.run(f"<h1>Terms</h1>{ARTICLE}")
    assert "nearly all of its text" in (await watch.run("<h1>Terms</h1>")).message
    farewell = "Acme is closing on 1 March. Thank you for ten years; export your data now."
    assert farewell in (await watch.run(f"<h1>Terms</h1><p>{farewell}</p>")).report


async def test_an_error_inside_a_large_layout_is_not_a_change(watch):
    menu = "".join(f"<div>Product number {n}</div>" for n in range(80))
    await watch.run(menu + ARTICLE * 5)
    error = "<p>Something went wrong. Please reload this page, or try again in a few minutes.</p>"
    assert "error page" in (await watch.run(menu + error)).message


@pytest.mark.parametrize(("to", "cause"), [("/", "the home page"), ("/login", "a login")])
async def test_a_redirect_away_is_said_and_not_compared(watch, site, to, cause):
    await watch.run(A)
    site.pages[to] = C
    week = await watch.run(status(302, Location=to))
    assert f"redirects to {cause}" in week.message and not week.changes


async def test_a_page_that_moved_is_followed_and_said_once(watch, site):
    await watch.run(A)
    site.pages["/plans"] = B
    week = await watch.run(status(301, Location="/plans"))
    assert "/plans" in week.message and week.changes
    assert not (await watch.run()).message


async def test_a_flip_is_said_once_and_a_third_version_is_news(watch):
    messages = [(await watch.run(body)).message for body in (A, B, A, B, A, B, C)]
    assert "$12" in messages[1] and "flips between two versions" in messages[2]
    assert messages[3:6] == ["", "", ""] and "$15" in messages[6]


async def test_a_price_that_returns_after_standing_is_plain_news(watch):
    messages = [(await watch.run(body)).message for body in (A, B, B, A, A, B)]
    assert [bool(text) for text in messages] == [True, True, False, True, False, True]
    assert "flips" not in "".join(messages)


async def test_the_same_text_in_another_charset_is_silent(watch):
    text = "<p>料金プランは月額です</p>"
    await watch.run(raw(text.encode(), "text/html; charset=utf-8"))
    for reply in (
        raw(text.encode("shift_jis"), "text/html; charset=Shift_JIS"),
        raw(f'<meta charset="Shift_JIS">{text}'.encode("shift_jis")),
    ):
        assert "No changes on 1 page" in (await watch.run(reply)).report


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "layout",
    [
        "<p>Pro is {price} a month. {quote}</p>",
        "<p>{quote} {price}</p>",
        "<p>Pro is {price}. One says: {quote}</p><p>{other}</p>",
        "<p>Pro is {price} a month. Your lucky word is w{token}x.</p>",
        "<p>Pro is {price} a month.</p><div><p>{quote}</p><h4>Buyer {number}</h4></div>",
    ],
)
async def test_rotation_is_said_once_and_hides_no_change(watch, layout, seed):
    chance, price = random.Random(seed), "$10"

    def body(request):
        number, token = chance.randrange(5), chance.randrange(10**5)
        quote, other = QUOTES[number], chance.choice(QUOTES)
        return layout.format(price=price, quote=quote, other=other, number=number, token=token)

    assert "changes on every fetch" in (await watch.run(body)).message
    for week in range(1, 13):
        price = "$12" if 4 <= week < 9 else "$10"
        result = await watch.run()
        assert len(result.changes) == (week in (4, 9)), result.message
        assert (price in result.message) if result.changes else not result.message


@pytest.mark.parametrize("shown", [1, 3])
@pytest.mark.parametrize(
    "card",
    ["<div><h3>{}</h3><p>${}</p></div>", "<div><p>{}</p><p>${}</p></div>", "<p>{} for ${}</p>"],
)
async def test_a_new_price_in_a_carousel_is_reported_once(watch, card, shown):
    chance = random.Random(1)
    prices = {"Desk": 200, "Lamp": 40, "Chair": 90, "Shelf": 65, "Rug": 120, "Stool": 30}

    def body(request):
        cards = [card.format(*item) for item in chance.sample(list(prices.items()), shown)]
        return f"<h1>Shop</h1><p>Furniture for small rooms.</p><div>{''.join(cards)}</div>"

    await watch.run(body)
    assert not [change for _ in range(4) for change in (await watch.run()).changes]
    prices["Lamp"] = 45
    [(before, after)] = [change for _ in range(6) for change in (await watch.run()).changes]
    assert before.endswith("$40") and after.endswith("$45")


async def test_a_pool_that_turns_weekly_stops_being_news(watch):
    weeks = [await watch.run(f"{A}<blockquote>{QUOTES[n % 5]}</blockquote>") for n in range(15)]
    assert not any(week.message for week in weeks[6:])


async def test_a_price_that_varies_is_said_once_and_so_is_where_it_settles(watch):
    turns = itertools.cycle([A, B])
    first = await watch.run(lambda request: next(turns))
    assert "price varies" in first.message and "$10" in first.message and "$12" in first.message
    assert [(await watch.run()).message for _ in range(3)] == ["", "", ""]
    settled = [change for _ in range(4) for change in (await watch.run(B)).changes]
    assert settled == [("$10 a month", "$12 a month")]


async def test_a_selector_narrows_the_watch_and_is_reported_when_it_matches_nothing(watch, site):
    watch.csv = f"url,selector\n{site.url('/pricing')},.plan"
    await watch.run(f"<p>Old</p><div class=plan>{A}</div>")
    week = await watch.run(f"<p>New</p><div class=plan>{B}</div>")
    assert week.changes == [("$10 a month", "$12 a month")]
    assert "selector matches no text" in (await watch.run(B)).message
    watch.csv += "[["
    assert "not valid CSS" in (await watch.run()).message


async def test_page_text_stays_text(watch):
    await watch.run(A)
    week = await watch.run(f"{A}<p>``&lt;img src=x&gt; ![a](http://x.test) \x1b[2J`</p>")
    for text in (week.report, week.message):
        assert "``` ``<img src=x> ![a](http://x.test)  [2J` ```" in text


async def test_a_change_deep_in_a_long_paragraph_is_quoted(watch):
    words = "lorem ipsum " * 500
    await watch.run(f"<p>{words} kept for 30 days {words}</p>")
    week = await watch.run(f"<p>{words} kept for 90 days {words}</p>")
    assert "kept for 90 days" in week.message and len(week.message) < 600
