"""Sets the medians against their goals."""

import contextlib

SERVICES = ("scheduler", "runner", "grants")
HERDS = {
    "herd": "Smallhours",
    "pgqueuer": "PgQueuer",
    "apscheduler": "APScheduler",
    "procrastinate": "Procrastinate",
    "dbos": "DBOS",
    "temporal": "Temporal dev server",
}


def _ratio(ours, theirs):
    return lambda m: m[ours[0]][ours[1]] / m[theirs[0]][theirs[1]]


def _same(key, ours, theirs):
    return _ratio((ours, key), (theirs, key))


def _slowest_read(m):
    return max(m["reads-large"][call] / ms for call, ms in m["reads-small"].items())


def _busiest_idle(m):
    return max(m["scale"][f"{name}_idle_cpu_pct"] for name in SERVICES)


# What is compared, how, and the least or the most that it may be.
GOALS = (
    ("herd rate / PgQueuer's", _same("firings_per_s", "herd", "pgqueuer"), ">=", 2),
    ("seconds more until settled", lambda m: m["herd"]["settled_after_s"], "<=", 5),
    ("100,000 of a million / herd rate", _same("firings_per_s", "scale", "herd"), ">=", 0.8),
    ("agent runs / DBOS storing tokens", _same("runs_per_s", "agents", "dbos-stream"), ">=", 3),
    ("agent runs / the bare loop", _same("runs_per_s", "agents", "bare"), ">=", 0.8),
    ("two runners / one", _same("runs_per_s", "two-runners", "agents"), ">=", 1.5),
    ("MB with 1,000 runs waiting", lambda m: m["waiting"]["runner_peak_mb"], "<=", 1000),
    ("alone, late / DBOS's", _same("lone_s", "alone", "dbos-calls"), "<=", 1 / 3),
    ("creates / DBOS's", _same("creates_per_s", "creating", "dbos-calls"), ">=", 1),
    ("bulk creates / DBOS's", _same("bulk_creates_per_s", "creating", "dbos-calls"), ">=", 5),
    ("slowest read, a million rows / 1,000", _slowest_read, "<=", 1.5),
    ("idle % of a core, busiest service", _busiest_idle, "<=", 1),
    ("GetSchedule p99 ms in a herd", lambda m: m["busy"]["get_p99_ms"], "<=", 100),
    ("first token p99 ms in a herd", lambda m: m["busy"]["first_token_p99_ms"], "<=", 100),
)


def table(medians):
    lines = [
        f"{name}: " + ", ".join(f"{key} {value:,.3f}" for key, value in figures.items())
        for name, figures in medians.items()
    ]
    for title, figure, side, goal in GOALS:
        with contextlib.suppress(KeyError):  # its group was not run
            value = figure(medians)
            verdict = "met" if (value >= goal if side == ">=" else value <= goal) else "MISSED"
            lines.append(f"{title:<40}{value:>9.2f}  {side} {goal:<6.4g} {verdict}")
    return "\n".join(lines)


def chart(medians):
    rates = {title: medians[n]["firings_per_s"] for n, title in HERDS.items() if n in medians}
    bars = []
    for row, (title, rate) in enumerate(rates.items()):
        y, width = 44 + 30 * row, max(1, 420 * rate / max(rates.values()))
        colour = "#4f46e5" if title == HERDS["herd"] else "#a1a1aa"
        bars.append(
            f'<text x="150" y="{y + 15}" text-anchor="end">{title}</text>'
            f'<rect x="160" y="{y}" width="{width:.0f}" height="20" rx="2" fill="{colour}"/>'
            f'<text x="{168 + width:.0f}" y="{y + 15}">{rate:,.0f}</text>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{54 + 30 * len(rates)}"'
        ' font-family="sans-serif" font-size="13" fill="#18181b">'
        '<rect width="100%" height="100%" fill="#fff"/>'
        '<text x="16" y="26" font-weight="bold">Firings a second, all due at one instant</text>\n'
        + "\n".join(bars)
        + "\n</svg>\n"
    )
