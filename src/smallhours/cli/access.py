"""`smallhours keys` and `smallhours users`."""

import time
from typing import Any, Literal

from cyclopts import App

from smallhours.cli import lookup, output, session, values
from smallhours.cli.exits import Mistake
from smallhours.cli.session import LIST, PLAIN, ListOptions, Options
from smallhours.client import Client
from smallhours.grants.v1.keys_pb2 import Key
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, Role

keys = App(
    name="keys",
    help="Make and revoke API keys.\n\nAn admin key sees every key, unless --user names a user.",
)
users = App(name="users", help="Disable, enable and erase users, with an admin or service key.")


@keys.command
def create(
    name: str = "",
    /,
    *,
    role: Literal["user", "service", "admin"] = "user",
    purchased_only: bool = False,
    expires: str = "",
    options: Options = PLAIN,
) -> None:
    """Make a key, and show its secret once.

    Parameters
    ----------
    name
        What to call it.
    role
        Default: user, for the user that you act for.
    purchased_only
        Keep its runs out of the subscription pool.
    expires
        Its last day or moment, such as 2027-12-31.
    """
    if role != "user" and options.user is not None:
        raise Mistake(f"A key of the role {role} acts for any user, so --user cannot confine it.")
    key = Key(
        name=name,
        role=values.member(Role, role),
        purchased_credits_only=purchased_only,
        expire_time=values.option(
            "--expires", values.last_moment, expires, expires and session.time_zone()
        ),
    )
    with options.connect() as client:
        reply = (client if role == "user" else client.as_user("")).create_key(key=key)
    made = f"Made {role} key {output.short(reply.key.id)}"
    owner = f" for {reply.key.user_id}" if reply.key.user_id else ""
    output.note(f"{made}{owner}. Its secret is shown only now:")
    output.result(options.json, reply, reply.secret)


@keys.command(name="list")
def list_(*, options: ListOptions = LIST) -> None:
    """List keys, newest first."""
    with options.connect() as client:
        found = options.take(_widest(client, options).list_keys(page_size=options.page_size))
    columns: dict[str, Any] = {
        "id": lambda k: output.short(k.id),
        "name": lambda k: k.name,
        "role": lambda k: output.word(k, "role"),
        "user": lambda k: k.user_id,
        "state": _state,
    }
    output.table(options.json, found, columns, "No keys.", wrap=("name", "user", "state"))


@keys.command
def revoke(key: str, /, *, options: Options = PLAIN) -> None:
    """End a key.

    Parameters
    ----------
    key
        Its name, its id, or the end of its id.
    """
    with options.connect() as connected:
        client = _widest(connected, options)
        revoked = client.revoke_key(id=lookup.key(client, key)).key
    output.result(options.json, revoked, f"Revoked key {output.short(revoked.id)}.")


@users.command
def disable(user_id: str, /, *, options: Options = PLAIN) -> None:
    """Stop a user's keys and unattended runs."""
    with options.connect() as client:
        reply = client.disable_user(user_id=user_id)
    output.result(options.json, reply, f"Disabled {user_id}.")


@users.command
def enable(user_id: str, /, *, options: Options = PLAIN) -> None:
    """Undo `disable`. Schedules that it switched off stay off."""
    with options.connect() as client:
        reply = client.enable_user(user_id=user_id)
    output.result(options.json, reply, f"Enabled {user_id}.")


@users.command
def erase(user_id: str, /, *, yes: bool = False, options: Options = PLAIN) -> None:
    """Erase a user's schedules, keys, tokens and content in all three services.

    Parameters
    ----------
    yes
        Do not ask first.
    """
    session.confirm(f"Erase everything of {user_id!r}?", yes)
    with options.connect() as client:
        reply = client.as_user("").erase_user(user_id=user_id)
    state = "Erased" if reply.done else "Still erasing, which carries on by itself:"
    words = f"{state} {user_id}. The ledger and the audit logs now say {reply.pseudonym}."
    output.result(options.json, reply, words)


def _widest(client: Client, options: Options) -> Client:
    """Admin and service keys belong to no user, so the default user's list would hide them."""
    if options.user is None and client.get_principal().principal.role == ROLE_ADMIN:
        return client.as_user("")
    return client


def _state(key: Key) -> str:
    if key.HasField("revoke_time"):
        return f"revoked {output.moment(key.revoke_time)}"
    if not key.HasField("expire_time"):
        return "live"
    verb = "expired" if key.expire_time.seconds <= time.time() else "expires"
    return f"{verb} {output.moment(key.expire_time)}"
