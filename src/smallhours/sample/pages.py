"""The pages of Lanternfish, an invented product: its weekly noise and its planted news."""

import random
from datetime import date, timedelta
from typing import NamedTuple


class Edit(NamedTuple):
    """From `week` on, `old` reads `new`."""

    week: int
    old: str
    new: str


PLANTED = (
    Edit(1, "$49 per month", "$59 per month"),
    Edit(1, "Reply within 24h", "Reply within 72h"),
    Edit(1, "Coming soon: audit log export", "Released: audit log export"),
    Edit(4, "Teams in 12 countries", "Teams in 19 countries"),
    Edit(7, "Winter offer: two months free on yearly plans", ""),
    Edit(10, "Up to 5 users", "Up to 3 users"),
    Edit(13, "Logs that explain themselves", "Logs, traces and metrics in one place"),
    Edit(16, "$59 per month", "$54 per month"),
    Edit(18, "Teams in 19 countries", "Banks in 19 countries"),
)

_FIRST_MONDAY = date(2026, 11, 2)
_TESTIMONIALS = (
    "We found the bug before the pager went off.",
    "Setup took one afternoon, coffee included.",
    "Our on-call rota finally sleeps.",
    "Search is quick even on a year of data.",
    "It replaced three dashboards and a spreadsheet.",
)
_LAYOUT = """<!doctype html>
<html><head><title>{title} | Lanternfish</title>
<link rel="stylesheet" href="/site.css?v={build}"></head>
<body><nav><a href="/">Home</a> <a href="/pricing">Pricing</a> <a href="/changelog">Changelog</a>
<a href="/customers">Customers</a></nav>
<main><h1>{title}</h1>{body}</main>
<footer><p>© {day.year} Lanternfish</p><p>Last published: {day}, build {build}</p></footer>
</body></html>"""


def render(path: str, week: int, chance: random.Random) -> str | None:
    """The page at `path`, or None. `chance` decides what varies from fetch to fetch."""
    weekly = random.Random(week)
    integrations = weekly.sample(["Kubernetes", "PostgreSQL", "Nginx", "Kafka"], 4)
    bodies = {
        "": (
            "Logs that explain themselves",
            f"<p>{18_203 + 417 * week:,} downloads and counting.</p><h2>Works with</h2>"
            f"<ul>{''.join(f'<li>{name}</li>' for name in integrations)}</ul>",
        ),
        "pricing": (
            "Pricing",
            "<p>Winter offer: two months free on yearly plans</p>"
            "<div><h2>Starter</h2><p>$19 per month</p>"
            "<ul><li>Up to 5 users</li><li>Reply within 24h</li></ul></div>"
            "<div><h2>Team</h2><p>$49 per month</p>"
            "<ul><li>Up to 50 users</li><li>Single sign-on</li></ul></div>",
        ),
        "changelog": (
            "Changelog",
            f"<p>Updated {weekly.randint(2, 23)}h ago</p>"
            "<ul><li>Coming soon: audit log export</li><li>Released: saved searches</li></ul>",
        ),
        "customers": (
            "Customers",
            f"<p>Teams in 12 countries rely on us. One says: {chance.choice(_TESTIMONIALS)}</p>"
            f"<blockquote>{chance.choice(_TESTIMONIALS)}</blockquote>",
        ),
    }
    if path.strip("/") not in bodies:
        return None
    title, body = bodies[path.strip("/")]
    day = _FIRST_MONDAY + timedelta(weeks=week)
    html = _LAYOUT.format(title=title, body=body, day=day, build=f"b{weekly.getrandbits(32):08x}0")
    for edit in PLANTED:
        if edit.week <= week:
            html = html.replace(edit.old, edit.new)
    return html
