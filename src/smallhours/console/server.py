"""The routes, and the checks that every request passes on its way to one."""

import contextlib
import hmac
import logging
import mimetypes
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import parse_qs

from aiohttp import web

from smallhours import errors, settings
from smallhours.client import API_KEY, USER, Client
from smallhours.console import agents, guard, routines, runs, sign_in
from smallhours.console.visit import OUTAGES, STATIC, Console, Visit, explain

Page = Callable[[Visit], Awaitable[web.Response]]

CALL_SECONDS = 5
# Longer than a connection rests between tries, so a service that is back is found at once.
RETRY_SECONDS = 2
log = logging.getLogger("smallhours.console")


async def _static(visit: Visit) -> web.Response:
    name = visit.request.match_info["name"]
    if name not in STATIC:
        return await _nowhere(visit)
    return web.Response(
        body=STATIC[name],
        content_type=mimetypes.types_map["." + name.rpartition(".")[2]],
        headers={"Cache-Control": "max-age=31536000, immutable"},
    )


async def _nowhere(_: Visit) -> web.Response:
    raise errors.NotFound("NO_PAGE", "There is no page at this address.")


_OPEN: tuple[tuple[str, str, Page], ...] = (
    ("GET", "/static/{name}", _static),
    ("GET", "/sign-in", sign_in.form),
    ("POST", "/sign-in", sign_in.with_key),
    ("GET", "/link/{token}", sign_in.with_link),
)
_SIGNED_IN: tuple[tuple[str, str, Page], ...] = (
    ("POST", "/sign-out", sign_in.sign_out),
    ("GET", "/", routines.own),
    ("GET", "/everyone", routines.everyone),
    ("GET", "/routines/{id}", routines.one),
    ("GET", "/routines/{id}/delete", routines.confirm_delete),
    ("POST", "/routines/{id}/{action:pause|resume|run|delete}", routines.act),
    ("GET", "/runs/{id}", runs.one),
    ("GET", "/runs/{id}/file", runs.file),
    ("GET", "/agents", agents.listed),
    ("GET", "/agents/{id}", agents.one),
    ("POST", "/agents/{id}", agents.grant),
)
_PROBLEMS = (
    (errors.NotFound, 404, "Not found"),
    (errors.PermissionDenied, 403, "Not allowed"),
    (errors.InvalidArgument, 400, "That request does not make sense"),
    (errors.ResourceExhausted, 429, "Too many requests"),
    (OUTAGES, 503, "Smallhours is not answering"),
    (errors.Error, 502, "Something went wrong"),
)


@dataclass(frozen=True)
class Serving:
    url: str
    link: str  # signs in once with the environment's key; empty if there is none to give


@contextlib.asynccontextmanager
async def serving(env: settings.Env, host: str, port: int, url: str = "") -> AsyncIterator[Serving]:
    place = guard.place(host, url, env)

    def connect() -> Client:
        # With no key of its own, the console can do only what a visitor's key can.
        return Client(
            "", env=env, timeout=CALL_SECONDS, retry_for=RETRY_SECONDS, on_warning=lambda _: None
        )

    with ThreadPoolExecutor(64, "console") as threads, connect() as keyless:
        console = Console(place, connect, keyless, threads)
        # No access log: it would hold the one-time link.
        runner = web.AppRunner(_application(console), access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise settings.SettingError(
                    f"Cannot listen on {host}, port {port}: {error.strerror}. "
                    "Choose another with --host or --port."
                ) from None
            name = f"[{host}]" if ":" in host else host
            url = place.origin or f"http://{name}:{runner.addresses[0][1]}"
            link = ""
            # A shared console's output goes to logs, where a link would be a leaked key.
            if API_KEY(env) and not place.origin:
                token = console.sessions.make_link(API_KEY(env), USER(env), time.time())
                link = f"{url}/link/{token}"
            yield Serving(url, link)
        finally:
            await runner.cleanup()


def _application(console: Console) -> web.Application:
    app = web.Application(client_max_size=256 * 1024)
    app.on_response_prepare.append(guard.add_headers)
    for routes, private in ((_OPEN, False), (_SIGNED_IN, True)):
        for method, path, page in routes:
            app.router.add_route(method, path, _handler(console, page, private=private))
    app.router.add_route("*", "/{rest:.*}", _handler(console, _nowhere, private=False))
    return app


def _handler(
    console: Console, page: Page, *, private: bool
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        if not console.place.knows_host(request.headers.get("Host", "")):
            text = "This console does not answer to that host name. See its --url option.\n"
            return web.Response(status=421, text=text)
        visit = Visit(console, request)
        visit.signed_in = console.sessions.find(visit.token, time.time())
        then = request.path_qs if private and request.method == "GET" else ""
        if private and not visit.signed_in:
            return sign_in.dismiss(visit, why="session" if visit.token else "", then=then)
        try:
            if request.method == "POST":
                await _read_form(visit, private=private)
            return await page(visit)
        except errors.Unauthenticated:
            return sign_in.dismiss(visit, why="key", then=then)
        except errors.Error as error:
            return await _problem(visit, error)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception:
            log.exception("%s failed", page.__qualname__)
            failure = errors.Error("CONSOLE", "The console failed. Its output has the details.")
            return await _problem(visit, failure)

    return handle


async def _read_form(visit: Visit, *, private: bool) -> None:
    if not visit.console.place.is_own_form(visit.request):
        raise errors.PermissionDenied("CSRF", "That form came from another site.")
    visit.form = parse_qs((await visit.request.read()).decode(errors="replace"))
    if private and not hmac.compare_digest(
        visit.field("csrf").encode(), visit.session.csrf_token.encode()
    ):
        raise errors.PermissionDenied(
            "CSRF", "That form is from an earlier session, so nothing was done. Reload its page."
        )


async def _problem(visit: Visit, error: errors.Error) -> web.Response:
    status, title = next((s, t) for kind, s, t in _PROBLEMS if isinstance(error, kind))
    visit.outages.clear()
    return await visit.page(
        "problem.html",
        status=status,
        code=status,
        title=title,
        message=explain(error),
        can_repeat=visit.request.method == "GET",
    )
