"""Registered MCP servers, and each user's encrypted token for them."""

from collections.abc import Sequence

from smallhours.runner.v1.agents_pb2 import Connector
from smallhours.service.cipher import Cipher, Undecryptable
from smallhours.service.db import Connection, Database, Executor, Row
from smallhours.tool_definition import ToolError

_BATCH = 500
_SELECT = """
    SELECT id, url, auth,
           ARRAY(SELECT name FROM runner.tools WHERE connector_id = c.id ORDER BY name) AS tools,
           EXISTS (SELECT FROM runner.connector_tokens
                   WHERE user_id = $1 AND connector_id = c.id) AS connected
    FROM runner.connectors c
"""


class Unusable(ToolError):
    """The connector as a whole failed: it is down, say, or it refused the credential."""


async def get(conn: Executor, connector_id: str, user_id: str = "") -> Connector | None:
    row = await conn.fetchrow(f"{_SELECT} WHERE id = $2", user_id, connector_id)
    return Connector(**dict(row)) if row else None


async def page(conn: Executor, user_id: str, after: str, limit: int) -> list[Connector]:
    rows = await conn.fetch(f"{_SELECT} WHERE id > $2 ORDER BY id LIMIT $3", user_id, after, limit)
    return [Connector(**dict(row)) for row in rows]


async def put(conn: Connection, connector: Connector) -> None:
    await conn.execute(
        """INSERT INTO runner.connectors VALUES ($1, $2, $3)
           ON CONFLICT (id) DO UPDATE SET url = $2, auth = $3""",
        connector.id,
        connector.url,
        connector.auth,
    )


async def delete(conn: Connection, connector_id: str) -> None:
    await conn.execute("DELETE FROM runner.connectors WHERE id = $1", connector_id)


async def put_token(
    conn: Connection, cipher: Cipher, user_id: str, connector_id: str, token: str
) -> None:
    await conn.execute(
        """INSERT INTO runner.connector_tokens VALUES ($1, $2, $3)
           ON CONFLICT (user_id, connector_id) DO UPDATE SET sealed = $3""",
        user_id,
        connector_id,
        cipher.seal(token.encode(), _purpose(user_id, connector_id)),
    )


def open_token(cipher: Cipher, user_id: str, connector_id: str, sealed: bytes) -> str:
    return cipher.open(sealed, _purpose(user_id, connector_id)).decode()


async def delete_token(conn: Executor, user_id: str, connector_id: str) -> None:
    await conn.execute(
        "DELETE FROM runner.connector_tokens WHERE user_id = $1 AND connector_id = $2",
        user_id,
        connector_id,
    )


async def delete_tokens(conn: Executor, user_id: str) -> None:
    await conn.execute("DELETE FROM runner.connector_tokens WHERE user_id = $1", user_id)


async def disconnect_everyone(conn: Connection, connector_id: str) -> None:
    await conn.execute("DELETE FROM runner.connector_tokens WHERE connector_id = $1", connector_id)


async def reseal_tokens(db: Database, cipher: Cipher) -> int:
    """Brings every token under the first key, and gives how many no key opens.

    A token that its user replaces meanwhile is left alone.
    """
    rows: Sequence[Row] = ()
    unreadable = 0
    while rows := await db.pool.fetch(
        f"""SELECT user_id, connector_id, sealed FROM runner.connector_tokens
            WHERE (user_id, connector_id) > ($1, $2)
            ORDER BY user_id, connector_id LIMIT {_BATCH}""",
        *(rows[-1][:2] if rows else ("", "")),
    ):
        changes = []
        for user_id, connector_id, sealed in rows:
            try:
                if fresh := cipher.reseal(sealed, _purpose(user_id, connector_id)):
                    changes.append((user_id, connector_id, sealed, fresh))
            except Undecryptable:
                unreadable += 1
        await db.pool.executemany(
            """UPDATE runner.connector_tokens SET sealed = $4
               WHERE user_id = $1 AND connector_id = $2 AND sealed = $3""",
            changes,
        )
    return unreadable


def _purpose(user_id: str, connector_id: str) -> str:
    return f"connector token {connector_id} {user_id}"
