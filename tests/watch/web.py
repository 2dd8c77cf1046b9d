"""A loopback site whose pages a test sets, and a watch on it that needs no database."""

from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from smallhours_runner.agents.watch import report, watchlist
from smallhours_runner.agents.watch.survey import survey


def page(body, title="Acme"):
    return f"<!doctype html><html><head><title>{title}</title></head><body>{body}</body></html>"


def status(code, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: web.Response(status=code, headers=headers)


class Site(RawTestServer):
    """`pages` maps a path to a body, or to a function of the request that gives one or a reply."""

    def __init__(self):
        super().__init__(self._answer)
        self.pages, self.requests = {}, []

    def url(self, path):
        return str(self.make_url(path))

    def hits(self, path):
        return [request for request in self.requests if request.path == path]

    async def _answer(self, request):
        self.requests.append(request)
        reply = self.pages.get(request.path, status(404))
        if callable(reply):
            reply = reply(request)
        if hasattr(reply, "__await__"):
            reply = await reply
        if isinstance(reply, str):
            reply = web.Response(text=page(reply), content_type="text/html")
        return reply


class Week(NamedTuple):
    findings: report.Findings
    report: str
    message: str

    @property
    def changes(self):
        return [tuple(line and line.text for line in i.change) for i in self.findings.items]


class Watch:
    def __init__(self, session, site):
        self.session, self.site, self.memory = session, site, {}
        self.csv = site.url("/pricing")

    async def run(self, body=None, seconds=60):
        """One run, after setting the watched page to `body`."""
        if body is not None:
            self.site.pages["/pricing"] = body
        rows = watchlist.parse(self.csv.encode()).rows
        outcomes = await survey(self.session, rows, self.memory, seconds)
        self.memory = {outcome.row.key: outcome.memory for outcome in outcomes}
        findings = report.Findings(outcomes, [])
        message = report.message(findings, "dated.md") if findings.has_news else ""
        return Week(findings, report.report(findings, datetime.now(UTC)), message)
