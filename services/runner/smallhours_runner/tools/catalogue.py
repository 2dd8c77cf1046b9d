"""The catalogue: built-in tools, connectors' tools and client-executed ones, and who has which."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from smallhours.runner.v1 import agents_pb2
from smallhours.service.db import Connection, Executor, Row
from smallhours.tool_definition import Definition
from smallhours_runner.tools.definitions import AUTOMATIC, BOOKING_WRITES, BUILTIN


@dataclass(frozen=True, slots=True)
class Remote:
    """Where a connector's tool is."""

    connector_id: str
    name: str
    url: str = field(repr=False)
    auth: agents_pb2.ConnectorAuth.ValueType
    sealed_token: bytes | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class Entry:
    definition: Definition
    disabled: bool = False
    by_client: bool = False
    remote: Remote | None = None


# $1 is the user whose tokens are wanted.
_ENTRIES = """
    SELECT wanted.name, t.description, t.parameters, t.writes, t.connector_id, t.remote_name,
           c.url, c.auth, k.sealed, d.name IS NOT NULL AS disabled
    FROM unnest({names}) AS wanted (name)
    LEFT JOIN runner.disabled_tools d ON d.name = wanted.name COLLATE "C"
    LEFT JOIN runner.tools t ON t.name = wanted.name COLLATE "C"
    LEFT JOIN runner.connectors c ON c.id = t.connector_id
    LEFT JOIN runner.connector_tokens k ON k.user_id = $1 AND k.connector_id = c.id
    ORDER BY wanted.name COLLATE "C"
"""
_NAMED = _ENTRIES.format(names="$2::text[]")
_GRANTED = _ENTRIES.format(names="$2::text[] || (SELECT tools FROM runner.agents WHERE id = $3)")


async def find(conn: Executor, names: Sequence[str]) -> dict[str, Entry]:
    """Those of these names that are in the catalogue, by name."""
    return _entries(await conn.fetch(_NAMED, "", names))


async def granted(
    conn: Executor, agent: agents_pb2.Agent, user_id: str = "", *, automatic: bool = False
) -> dict[str, Entry]:
    """The enabled tools that the agent has at this moment, whatever `agent.tools` once said."""
    names = [*(agent.tools if agent.builtin else ()), *(AUTOMATIC if automatic else ())]
    entries = _entries(await conn.fetch(_GRANTED, user_id, names, agent.id))
    tools = {name: entry for name, entry in entries.items() if not entry.disabled}
    # A URL can carry out what a connector brought in.
    if "fetch_url" in tools and any(entry.remote for entry in tools.values()):
        tools["fetch_url"] = Entry(replace(BUILTIN["fetch_url"], writes=True))
    return tools


def unattended_writes(tools: Mapping[str, Entry]) -> list[str]:
    """The tools that a schedule can approve."""
    return sorted(
        name
        for name, entry in tools.items()
        if entry.definition.writes and not entry.by_client and name not in BOOKING_WRITES
    )


async def page(conn: Executor, after: str, limit: int) -> list[Entry]:
    rows = await conn.fetch(
        "SELECT name FROM runner.tools WHERE name > $1 ORDER BY name LIMIT $2", after, limit
    )
    names = sorted([*(row["name"] for row in rows), *(name for name in BUILTIN if name > after)])
    return list((await find(conn, names[:limit])).values())


async def lock(conn: Connection) -> None:
    """Admin changes go one at a time, so that no agent is granted a tool as it is deleted."""
    await conn.execute("SELECT pg_advisory_xact_lock(hashtext('runner.tools'))")


async def put(
    conn: Connection,
    tool: Definition,
    connector_id: str | None = None,
    remote_name: str | None = None,
) -> None:
    await conn.execute(
        """INSERT INTO runner.tools VALUES ($1, $2, $3, $4, $5, $6)
           ON CONFLICT (name) DO UPDATE
           SET description = $2, parameters = $3, writes = $4, remote_name = $6""",
        tool.name,
        tool.description,
        json.dumps(tool.parameters),
        tool.writes,
        connector_id,
        remote_name,
    )


async def set_writes(conn: Connection, name: str, writes: bool) -> None:
    await conn.execute("UPDATE runner.tools SET writes = $2 WHERE name = $1", name, writes)


async def set_disabled(conn: Connection, name: str, disabled: bool) -> None:
    await conn.execute(
        "INSERT INTO runner.disabled_tools VALUES ($1) ON CONFLICT DO NOTHING"
        if disabled
        else "DELETE FROM runner.disabled_tools WHERE name = $1",
        name,
    )


async def delete(conn: Connection, names: Sequence[str]) -> None:
    """Their grants go too, so that a later tool of the same name starts with none."""
    await conn.execute(
        """WITH tools AS (DELETE FROM runner.tools WHERE name = ANY ($1)),
                switches AS (DELETE FROM runner.disabled_tools WHERE name = ANY ($1))
           UPDATE runner.agents
           SET tools = ARRAY(SELECT name FROM unnest(tools) AS name WHERE name <> ALL ($1))
           WHERE tools && $1::text[]""",
        names,
    )


def _entries(rows: Sequence[Row]) -> dict[str, Entry]:
    entries = {}
    for row in rows:
        name = row["name"]
        if name in BUILTIN:
            entries[name] = Entry(BUILTIN[name], row["disabled"])
        elif row["parameters"] is not None:
            parameters: dict[str, Any] = json.loads(row["parameters"])
            definition = Definition(name, row["description"], parameters, row["writes"])
            remote = row["connector_id"] and Remote(
                row["connector_id"], row["remote_name"], row["url"], row["auth"], row["sealed"]
            )
            entries[name] = Entry(definition, row["disabled"], not remote, remote)
    return entries
