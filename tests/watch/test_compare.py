import json
import random

import pytest

from smallhours_runner.agents.watch.compare import compare
from smallhours_runner.agents.watch.extract import extract
from tests.watch.web import page


def changes(before, after):
    return compare(extract(page(before)).lines, extract(page(after)).lines)


def texts(before, after):
    return [tuple(line and line.text for line in change) for change in changes(before, after)]


def versions(template):
    """`a [b|c] d` gives `a b d` and `a c d`."""
    head, _, rest = template.partition("[")
    options, _, tail = rest.rpartition("]")
    return [f"<p>Welcome to Acme.</p><div>{head}{o}{tail}</div>" for o in options.split("|")]


NOISE = [
    "© [2026|2027] Acme",
    "Copyright Acme, Inc. [2012|2012–2027]",
    "Acme [2026|2027]. All rights reserved.",
    "Posted [9h|12h] ago",
    "Updated [over 3 weeks ago|this week]",
    "Updated [yesterday|over a year ago]",
    "Launch notes, [6 days ago|Mar 3, 2026]",
    "Aktualisiert vor [2 Tagen|einer Woche]",
    "[3日前|1週間前]に更新",
    "Last Published: [2026-10-14|2026-11-02] | Docs",
    "Last updated on [Jan 5, 2026|3 February 2026]",
    "<p>Last updated</p><p>[January 5, 2026|March 9, 2026]</p>",
    "Last modified [May 2, 2026: Fix a typo (3fa9c21)|June 9, 2026: Bump theme (1234567)]",
    "Generated on [Mon Jan 4 09:12:44 UTC 2027|Tue Feb 9 10:02:11 UTC 2027]",
    "Documentation built on [Monday, 4 January 2027 at 09:12|Friday, 5 March 2027 at 11:40]",
    "[2027-01-04T09:12:44Z|2027-01-11T09:00:03Z]",
    "Created using Sphinx [7.1.2|8.0.0].",
    "Build [9f3c2ab|77e01dd]",
    "Build #[20411|20467]",
    "Ray ID: [8a1b2c3d4e5f6789|91ffe0a2b3c4d5e6]",
    "Page generated in [0.023|0.112] seconds",
    "Get it at acme.test/app.js?v=[41|42]",
    "[400K+|1.2M+] downloads",
    "[12,345|12,400] downloads",
    "[1 comment|2 comments]",
    "<p>[8,412|8,977]</p><p>happy customers</p>",
    "Trusted by [5,000|6,000] teams",
    "Over [2|3] million developers build on Acme",
    "Rated [4.7 from 1,203|4.8 from 1,250] reviews",
    "[14|31] people are viewing this",
    "[25|26] reviews",
    "[10M+|12M+] images generated",
    "Join [8,000|9,000] engineers",
    "Only [7|3] left in stock",
    "Views: [1500|1622]",
    "[12 out of 15|13 out of 17] found this helpful",
    "Sale ends in [2 days 4 hours|5 hours]",
    "Sale ends in [04:12:09|03:59:58]",
    "<div><p>[03</p><p>days</p></div><div><p>04|01</p><p>days</p></div><div><p>22]</p><p>hours</p>"
    "</div><div><p>10</p><p>mins</p></div>",
    "<nav><a>Docs</a><a>[12.3k|12.9k]</a></nav>",
    "<nav><a>Docs</a><a>Star [980|1,004]</a></nav>",
    "<footer><p>Acme</p><p>[All systems operational|Degraded performance]</p></footer>",
    "What is [3 + 4|9 + 1]?",
    '[It\'s "simple" - really|It’s “simple” — really.]',
    "[Start Free Trial|Start free trial]",
    "Only [$1,000.00|$1000] a year",
    "Effective [January|Jan] 5, 2026",
    "Works with: [Slack, Jira and Zoom|Zoom, Slack and Jira]",
    "[<a>Docs</a><a>Blog</a>|<a>Blog</a> <a>Docs</a>]",
    "[<p>One thing. Another thing.</p>|<p>One thing.</p><p>Another thing.</p>]",
    "[<p>Fast <b>and</b> safe</p>|<div><span>Fast</span> and <i>safe</i></div>]",
    "[<p>Alpha</p><p>Beta</p>|<p>Alpha</p><p>Beta</p><p>Alpha</p><p>Beta</p>]",
    "[|<a>Skip to content</a><p>Loading…</p>]",
    "[|<div id=cookie-banner><p>We use cookies.</p><button>Accept</button></div>]",
    "<h2>Related articles</h2><ul><li>[Resetting a password|Closing an account]</li></ul>",
    "<script>var build = [1|2]</script>",
    "v2.3.1-[g4f9a2c1|gb77e0d3]",
    "Page: [12ms Template: 3ms|31ms Template: 4ms]",
    "Powering [12,408|12,977] websites",
    "Viewed [12k|13k] times",
    "Generated at [1767225600|1767830400]",
    "Deploy dpl_[9sK2mQx7Lw4TbV8nZr1Yc5Hd|Aa3Bf6Gh2Jk9Mn4Pq7Rs1Tu8]",
    "Offer ends in [3 days 04:11:09|1 day 22:01:55]",
    "Fix typos · [2 days ago|last week]",
    "Ⓒ [2026|2027] Acme",
    "[2026|2027] Acme Inc.",
    "[2026|2027] Acme. Alle Rechte vorbehalten.",
    "<footer>Docusaurus [v3.1.0|v3.2.1]</footer>",
    "<a href=https://github.com/acme/app><svg></svg>[21.4k|21.9k]</a>",
    "[<b class=tag>Voice</b><b class=tag>Text</b>|<b class=tag>Text</b><b class=tag>Voice</b>]",
    "Last updated by [user-1 on Jan 4|user-2 on Feb 9], 2027",
    "<h1>About us</h1><p>[4.2M|4.5M] users worldwide</p>",
    "<h2>Fees[|<a href=#fees>#</a>]</h2>",
    "[18,203|18,650] downloads and counting",
    "[25|26] comments on this post",
    "Last published: [2026-10-14, build af3c2ab|2026-11-02, build e7e01dd]",
    "Served by web-[03|11]",
    "GitHub ★ [4,211|4,260]",
    "[Almost 2,000,000|Over 3 million] downloads",
    "Updated [more than 3 weeks|2 days] ago",
    "Created on [5 May|9 June] 2026 by the docs team",
    "Data as of [5 May|9 June] 2026",
    "Powered by Sphinx [7.1.2 &amp; Alabaster 0.7.12|8.0.0 &amp; Alabaster 1.0.0]",
    "[1,203|1,288] followers",
    "<ul><li>[|<i class='fa fa-check'></i>]Exports</ul>",
    "<ul><li><svg class='[gap-x-2|no-shrink]'></svg>Exports</ul>",
    "<table><tr><td>SSO<td><img alt='' src=/tick.[3fa9|77e0].svg></table>",
]
NEWS = [
    "Reply within [24h|72h]",
    "Delivery in [3|5] days",
    "Support [09-17|10-16] UTC",
    "Free from April 14 to [21|28]",
    "Offer ends [today|tomorrow]",
    "Offer ends [2027-04-21|2027-04-28] 23:59:59",
    "Effective [January 5|March 1], 2026",
    "Prices will be updated on [March 1|April 1]",
    "Orders placed more than [30|14] days ago cannot be refunded",
    "Credits expire in [30|90] days",
    "Your trial ends in [14|7] days",
    "[|Sale ends in 2 days]",
    "<div><p>Retention</p><p>7 days</p><p>[30|14] days</p><p>90 days</p></div>",
    "[1,000+|2,000+] templates for teams",
    "[100|150] courses online",
    "<nav><a>Downloads [2.3.1|2.4.0]</a></nav>",
    "Voucher [FEB2027|DEC2027]",
    "[$4.99|$5.99] (12 reviews)",
    "Effective as of [March 1|April 1]",
    "Founded in [2012|2013]",
    "© 2026 [Acme|Megacorp]",
    "[20+|45+] languages",
    "[5|10] users",
    "[1,000|2,000] subscribers",
    "Up to [10,000|5,000] downloads",
    "[50K|100K] views per month",
    "<h3>Pro</h3><p>$9</p><p>[500|250] downloads</p>",
    "<h3>Pro</h3><p>$9</p><p>[5|10] reviews</p>",
    "<h3>Pro</h3><p>$9</p><p>[1,024|2,048] users</p>",
    "<h3>Enterprise</h3><p>[1,000+|5,000+] users</p>",
    "Build [3|5] apps",
    "Powered by Model [3.5|3.7]",
    "Version [3.1|3.10]",
    "Use code [SAVE20|SAVE25]",
    "[$1.50|$150]",
    "[1.000 €|1 €]",
    "[$10|€10]",
    "Uptime [99.9|99.99]%",
    "Works down to [-5|5] degrees",
    "Only [3|0] left in stock",
    "[Acme is faster than Bolt|Bolt is faster than Acme]",
    "[Basic $10, Pro $20, Max $30|Basic $20, Pro $10, Max $30]",
    "Write to [sales|legal]@acme.test",
    "[<p>Exports</p>|<p><s>Exports</s></p>]",
    "<p>SSO</p><ul><li>[❌|✅]</li></ul>",
    "<nav><a>Docs</a>[|<a>Agents</a>]</nav>",
    "<nav><a>Context of [128k|200k]</a></nav>",
    "<footer>Call [555 0100|555 0199]</footer>",
    "<div hidden>Yearly: [$90|$99]</div>",
    "<h2>Latest posts</h2><ul><li>[Hello|We raised a round]</li></ul>",
    "<h2>Cookies</h2><div class=cookie-table>Kept for [30|90] days</div>",
    "<table><tr><td>SSO<td>[<td>✓|✓<td>]</table>",
    "<table><tr><td>SSO<td><img alt=[No|Yes]></table>",
    "<div><p>SSO</p>[<p>No</p><p>Yes</p>|<p>Yes</p><p>No</p>]</div>",
    "<table><tr><td>SSO<td><i class='fa fa-[check|times]'></i></table>",
    "<table><tr><td>SSO<td><img alt='' src=/icons/[tick|cross].svg></table>",
    "<table><tr><td>SSO<td><svg><path d='[M5 13l4 4L19 7|M6 18L18 6]'/></svg></table>",
    "<table><tr><td>SSO<td><i class=material-icons>[check|close]</i></table>",
    "<table><tr><td>SSO<td>[•|]<td>•</table>",
    "<ul><li> <svg class='lucide lucide-[check|x]'></svg> SSO</ul>",
    "<input type=submit value='Buy for [$5|$7]'>",
    "[1,000|500] views",
    "For creators with [10K+|5,000+] followers",
    "<h3>Free</h3><p>[500|1,000] downloads</p>",
    "The free plan has [500|1,000] downloads",
    "<h3>Pro</h3><p>$9</p><p>[10|20] contributors</p>",
    "<h3>Acme One</h3><p>$9</p><h4>Includes</h4><p>[500|1,000] downloads</p>",
    "Refunds for purchases made less than [30|14] days ago",
    "Prices updated on [1 June|1 July] 2026 apply to renewals.",
    "As of [March 1|April 1], the free plan is closed.",
    "The old API is retired as of [March 1|April 1].",
    "Next update: [5 May|9 June]",
    "Maintenance on [2027-04-21|2027-04-28] 02:00:00 UTC",
    "Copyright claims must be filed before [2026|2027].",
    "[25|50] messages sent every 3 hours",
    "Each workspace gets [100|250] comments",
    "Join [3|5] calls a month",
    "Rated for [4.5|3.5] kg, see reviews",
    "Yearly [1,299|1,399]",
    "Yearly [1,188|1,296]",
    "<aside><h4>Max</h4><div>[49|59]</div><div>USD per month</div></aside>",
    "<ul><li><span><svg class=icon-[check|cross]></svg></span> Custom domain</ul>",
    "<div>SSO</div><div><svg aria-label=[Yes|No]></svg></div>",
    "<a href=https://github.com/acme/app>[2.4|2.5]</a>",
    "Each call costs [1,234|1,301] credits",
    "Restore any version from [7|30] days ago.",
    "[50+|75+] connectors built in",
    "Rated [5|4] stars",
    "Works with [C|C#]",
    "<h3>Lite</h3><p>[5K|10K] views</p>",
    "<nav><a>Docs</a>[<a>Blog</a>|]</nav><nav><a>Jobs</a><a>Blog</a></nav>",
    "Requires WordPress [6.4|6.5]",
]


@pytest.mark.parametrize("template", NOISE)
def test_noise_is_silent(template):
    before, after = versions(template)
    assert before != after
    assert texts(before, after) == []


@pytest.mark.parametrize("template", NOISE)
def test_noise_never_hides_a_price_beside_it(template):
    before, after = versions(template)
    found = texts(f"<h1>Pro</h1><p>$10</p>{before}", f"<h1>Pro</h1><p>$12</p>{after}")
    assert found == [("$10", "$12")]


@pytest.mark.parametrize("template", NEWS)
def test_news_that_looks_like_noise_is_reported(template):
    assert changes(*versions(template))


def test_a_price_shows_in_the_same_line_as_noise():
    assert texts("<p>© 2026, 9h ago: $10</p>", "<p>© 2027, 12h ago: $12</p>")


def test_an_email_address_may_be_hidden_or_shown():
    assert not texts("<p>Write to [email&#160;protected].</p>", "<p>Write to a@acme.test.</p>")


LAYOUTS = {
    "cards": "<div><h3>{0}</h3><p>{1}</p><ul><li>{2}</li><li>Support</li></ul></div>",
    "price first": "<div><p>{1}</p><h3>{0}</h3><p>{2}</p></div>",
    "no headings": "<div><div>{0}</div><div><b>{1}</b>/mo</div><ul><li>{2}<li>Help</ul></div>",
    "price as heading": "<div><h3>{0}</h3><h2>{1}</h2><h3>Includes</h3><p>{2}</p></div>",
    "flat": "<h2>{0}</h2><p>{2}</p><p>{1}</p>",
    "table": "<tr><td>{0}</td><td>{1}</td><td>{2}</td></tr>",
    "definitions": "<dt>{0}</dt><dd>{2}</dd><dd>{1}</dd>",
}


def plans(layout, *rows):
    body = "".join(LAYOUTS[layout].format(*row) for row in rows)
    body = f"<table>{body}</table>" if layout == "table" else body
    return f"<h1>Pricing</h1>{body}<p>Taxes not included.</p>"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_plans_may_swap_places_but_not_prices_or_features(layout):
    basic, pro = ("Basic", "$10", "Exports"), ("Pro", "$20", "Audit log")
    before = plans(layout, basic, pro)
    assert texts(before, plans(layout, pro, basic)) == []
    swapped = changes(before, plans(layout, ("Basic", "$20", "Exports"), ("Pro", "$10", pro[2])))
    assert [change.is_price for change in swapped] == [True, True]
    assert "Basic" in str(swapped[0]) and "$20" in swapped[0].after.text
    assert changes(before, plans(layout, ("Basic", "$10", pro[2]), ("Pro", "$20", "Exports")))


def test_a_feature_that_one_more_plan_gains_is_news_under_that_plan():
    before = plans("cards", ("Basic", "$10", "API"), ("Pro", "$20", "SSO"))
    [change] = changes(before, before.replace("API", "API<li>SSO"))
    assert (change.after.text, change.after.path[-1]) == ("SSO", "Basic")


def test_a_feature_that_moves_between_plans_with_no_heading_or_price_is_news():
    cards = "<div><b>Solo</b><ul><li>API<li>Help{}</ul></div>"
    cards += "<div><b>Max</b><ul><li>SSO<li>SLA{}</ul></div>"
    assert changes(cards.format("<li>Audit log", ""), cards.format("", "<li>Audit log"))


def test_raised_cents_read_as_cents():
    price = "<span>$</span><span>{}</span><sup>99</sup>"
    assert texts(price.format(19), price.format(21)) == [("$19.99", "$21.99")]


def test_a_renamed_heading_is_one_change():
    body = "<p>First.</p><p>Second.</p><h2>Other</h2><p>Third.</p>"
    assert texts(f"<h2>Team</h2>{body}", f"<h2>Business</h2>{body}") == [("Team", "Business")]


def offers(**prices):
    items = ",".join(
        f'{{"name": {json.dumps(name)}, "offers": {{"price": {price}, "priceCurrency": "USD"}}}}'
        for name, price in prices.items()
    )
    return f'<p>Shop</p><script type="application/ld+json">{{"@graph": [{items}]}}</script>'


def test_structured_prices_are_compared_as_numbers_each_under_its_product():
    before = offers(Desk="2879.2", Lamp="40")
    assert texts(before, offers(Lamp='"40.00"', Desk="2879.20")) == []
    assert texts(before, offers(Desk="2879.2", Lamp="400")) == [("40 USD", "400 USD")]
    assert len(texts(before, offers(Desk="40", Lamp="2879.2"))) == 2


def test_one_edit_is_found_among_ten_thousand_shuffled_rows():
    rows = [f"<tr><td>Part {n}</td><td>${n % 7}.50</td></tr>" for n in range(10_000)]
    before = f"<table>{''.join(rows)}</table>"
    rows[4242] = "<tr><td>Part 4242</td><td>$9.99</td></tr>"
    random.Random(1).shuffle(rows)
    found = texts(before, f"<table>{''.join(rows)}</table>")
    assert found == [("Part 4242 | $0.50", "Part 4242 | $9.99")]


@pytest.mark.parametrize("depth", [300, 3_000, 50_000])
@pytest.mark.parametrize("tag", ["div", "span", "ul><li"])
def test_a_price_is_found_however_deep_it_lies(tag, depth):
    opening = f"<{tag}>" * depth
    assert texts(f"{opening}$10", f"{opening}$12") == [("$10", "$12")]
