"""The secret by which a remote agent knows that a call is from this deployment."""

import re

from yarl import URL

from smallhours.runner.v1.agents_pb2 import Agent, PutAgentRequest
from smallhours.service import checks
from smallhours.service.cipher import Cipher, Undecryptable
from smallhours.service.db import Connection, Database, Executor
from smallhours_runner.agents import rules


def checked(request: PutAgentRequest) -> str | None:
    """None keeps the stored token, and an empty one removes it."""
    if not request.remote_token:
        return "" if request.HasField("remote_token") else None
    if not request.agent.remote_url:
        raise checks.invalid("remote_token", "is only for an agent with a remote_url")
    token = rules.bearer_token("remote_token", request.remote_token)
    # Long and plain enough to be found, and hidden, in whatever the agent sends back.
    if not re.fullmatch(r"[A-Za-z0-9._~+/=-]{16,}", token):
        raise checks.invalid("remote_token", "must be 16 or more letters, digits and ._~+/=-")
    return token


async def put(conn: Connection, cipher: Cipher, agent: Agent, token: str | None) -> None:
    """A token was given for one server, so it does not follow the agent to another."""
    origin = _origin(agent)
    await conn.execute(
        "DELETE FROM runner.agent_tokens WHERE agent_id = $1 AND (origin <> $2 OR $3)",
        *(agent.id, origin, token is not None),
    )
    if token:
        sealed = cipher.seal(token.encode(), _purpose(agent.id, origin))
        await conn.execute(
            "INSERT INTO runner.agent_tokens VALUES ($1, $2, $3)", agent.id, origin, sealed
        )


async def find(conn: Executor, cipher: Cipher, agent: Agent) -> str:
    """Empty if it has none. Raises `Undecryptable` if its key has left the ring."""
    origin = _origin(agent)
    query = "SELECT sealed FROM runner.agent_tokens WHERE agent_id = $1 AND origin = $2"
    sealed = await conn.fetchval(query, agent.id, origin)
    return cipher.open(sealed, _purpose(agent.id, origin)).decode() if sealed else ""


async def reseal(db: Database, cipher: Cipher) -> int:
    """Brings every token under the first key, and gives how many no key opens."""
    unreadable = 0
    for agent_id, origin, sealed in await db.pool.fetch("SELECT * FROM runner.agent_tokens"):
        try:
            fresh = cipher.reseal(sealed, _purpose(agent_id, origin))
        except Undecryptable:
            unreadable += 1
            continue
        if fresh:
            await db.pool.execute(
                "UPDATE runner.agent_tokens SET sealed = $3 WHERE agent_id = $1 AND sealed = $2",
                *(agent_id, sealed, fresh),
            )
    return unreadable


def _origin(agent: Agent) -> str:
    return agent.remote_url and str(URL(agent.remote_url).origin())


def _purpose(agent_id: str, origin: str) -> str:
    return f"agent token {agent_id} {origin}"
