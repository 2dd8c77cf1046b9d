"""One request: its session, its calls to the services and its page."""

import asyncio
import functools
import hashlib
import re
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import resources
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlencode

import jinja2
from aiohttp import web

from smallhours import errors
from smallhours.client import Client
from smallhours.console import markdown, words
from smallhours.console.guard import Place
from smallhours.console.sessions import Session, Sessions

P = ParamSpec("P")
T = TypeVar("T")

OUTAGES = (errors.Unavailable, errors.DeadlineExceeded)
STATIC = {
    file.name: file.read_bytes() for file in (resources.files(__package__) / "static").iterdir()
}


@dataclass(frozen=True)
class Console:
    """What all requests share. `connect` opens new connections, with no key."""

    place: Place
    connect: Callable[[], Client]
    keyless: Client
    threads: ThreadPoolExecutor
    sessions: Sessions = field(default_factory=Sessions)


@dataclass
class Visit:
    console: Console
    request: web.Request
    form: dict[str, list[str]] = field(default_factory=dict)
    signed_in: Session | None = None
    # What the page has to do without.
    outages: set[str] = field(default_factory=set)

    @property
    def session(self) -> Session:
        assert self.signed_in, "only pages behind sign-in have a session"
        return self.signed_in

    @property
    def cookie_name(self) -> str:
        return self.console.place.cookie_name(self.request)

    @property
    def token(self) -> str:
        return self.request.cookies.get(self.cookie_name, "")

    @property
    def client(self) -> Client:
        """All that the key may see: for an administrator, everyone's."""
        return self.session.client.as_user("") if self.session.admin else self.session.client

    def client_for(self, owner: str) -> Client:
        """For calls that must name a user. The services decide whether the key may."""
        return self.session.client.as_user(owner) if self.session.admin else self.session.client

    def field(self, name: str) -> str:
        return self.form.get(name, [""])[0]

    def query(self, name: str) -> str:
        return self.request.query.get(name, "")

    async def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self.console.threads, functools.partial(function, *args, **kwargs)
        )

    async def call_if_up(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        """For a part that the page can do without. A banner then says what is down."""
        try:
            return await self.call(function, *args, **kwargs)
        except OUTAGES as error:
            self.outages.add(explain(error))
            return None

    async def page(self, template: str, /, status: int = 200, **values: Any) -> web.Response:
        session = self.signed_in
        values |= {"sweep": None, "notice": None}
        if session and status == 200:
            values["sweep"] = await self.call_if_up(session.client.get_sweep_status)
            values["notice"], session.notice = session.notice, None
        values |= {
            "session": session,
            "outages": sorted(self.outages),
            "here": self.request.path_qs,
            "query": self.request.query,
            "now": datetime.now(UTC),
            "form_id": str(uuid.uuid4()),
        }
        # In a thread, since a long report would hold up everyone else's pages.
        text = await self.call(_templates.get_template(template).render, values)
        # These make text read backwards, so that a prompt could pass for another.
        text = re.sub("[\u202d\u202e]", "\ufffd", text)
        return web.Response(text=text, status=status, content_type="text/html")


def explain(error: errors.Error) -> str:
    """The client's own errors hold the deployment's addresses, which are not for every visitor."""
    if not (isinstance(error, OUTAGES) and (service := error.metadata.get("service"))):
        return error.message
    if isinstance(error, errors.DeadlineExceeded):
        return f"The {service} service gave no answer in time."
    return f"The {service} service cannot be reached."


def redirect(path: str) -> web.Response:
    """To a path of this site only, whatever a form or a query asked for."""
    own = re.fullmatch(r"/(?![/\\])[!-~]{0,4000}", path)
    return web.Response(status=303, headers={"Location": path if own else "/"})


def link(path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


@functools.cache
def _static(name: str) -> str:
    return link(f"/static/{name}", v=hashlib.sha256(STATIC[name]).hexdigest()[:10])


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("smallhours.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "static": _static, "words": words}
_templates.filters |= {"markdown": markdown.render, "plain": markdown.plain}
_templates.filters |= {"with_code": markdown.with_code}
_templates.filters |= {"money": words.money, "status": words.status}
