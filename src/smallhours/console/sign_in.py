"""Signing in by key or by the one-time link, and signing out."""

import time

from aiohttp import web

from smallhours import errors, settings
from smallhours.console.sessions import Session
from smallhours.console.visit import Visit, link, redirect
from smallhours.type.v1 import access_pb2

_REASONS = {
    "link": "That link has been used or has expired. Sign in with a key, or start the console "
    "again for a new link.",
    "key": "You were signed out, because your key no longer works.",
    "session": "Your session has ended. Sign in again.",
}


async def form(visit: Visit) -> web.Response:
    if visit.signed_in:
        return redirect(visit.query("next"))
    problem = _REASONS.get(visit.query("why"), "")
    return await visit.page("sign_in.html", problem=problem, next=visit.query("next"), user="")


async def with_key(visit: Visit) -> web.Response:
    key, user = visit.field("key").strip(), visit.field("user").strip()
    try:
        # Longer ones would not fit in a call's headers.
        if not 0 < len(key) <= 2048 or len(user) > 1000:
            raise errors.InvalidArgument("KEY_MISSING", "Enter an API key, and at most a user id.")
        session = await _session(visit, key, user)
    except settings.SettingError:
        problem = "That is not an API key: it holds a character that no key has."
    except (errors.Unauthenticated, errors.PermissionDenied, errors.InvalidArgument) as error:
        problem = error.message
    else:
        return _admit(visit, session, visit.field("next"))
    visit.signed_in = None
    return await visit.page(
        "sign_in.html", status=403, problem=problem, next=visit.field("next"), user=user
    )


async def with_link(visit: Visit) -> web.Response:
    token, sessions = visit.request.match_info["token"], visit.console.sessions
    if credentials := sessions.find_link(token, time.time()):
        # Spent only once it has worked, so that it outlasts a stack that is still starting.
        session = await _session(visit, *credentials)
        if sessions.spend_link(token):
            return _admit(visit, session, "/")
    return redirect(link("/sign-in", why="link"))


async def sign_out(visit: Visit) -> web.Response:
    return dismiss(visit, why="", then="")


def dismiss(visit: Visit, *, why: str, then: str) -> web.Response:
    visit.console.sessions.close(visit.token)
    response = redirect(link("/sign-in", why=why, next="" if then == "/" else then))
    if visit.token:
        response.del_cookie(visit.cookie_name, secure=visit.console.place.secure)
    return response


async def _session(visit: Visit, key: str, user: str) -> Session:
    client = visit.console.keyless.with_key(key, user)
    caller = (await visit.call(client.get_principal)).principal
    admin = caller.role == access_pb2.ROLE_ADMIN
    if not (caller.user_id or admin):
        raise errors.InvalidArgument("USER_REQUIRED", "A service key needs a user to act for.")
    return Session(client, key, caller.key_id, caller.user_id, admin, time.time())


def _admit(visit: Visit, session: Session, then: str) -> web.Response:
    visit.console.sessions.close(visit.token)
    response = redirect(then)
    response.set_cookie(
        visit.cookie_name,
        visit.console.sessions.open(session),
        httponly=True,
        samesite="Lax",
        secure=visit.console.place.secure,
    )
    return response
