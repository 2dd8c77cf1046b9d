"""The agents that administrators define."""

from collections.abc import Sequence

from smallhours.runner.v1.agents_pb2 import Agent
from smallhours.service.db import Connection, Executor, Row


async def find(conn: Executor, agent_ids: Sequence[str]) -> list[Agent]:
    rows = await conn.fetch("SELECT spec, tools FROM runner.agents WHERE id = ANY ($1)", agent_ids)
    return [_agent(row) for row in rows]


async def page(conn: Executor, after: str, limit: int) -> list[Agent]:
    rows = await conn.fetch(
        "SELECT spec, tools FROM runner.agents WHERE id > $1 ORDER BY id LIMIT $2", after, limit
    )
    return [_agent(row) for row in rows]


async def put(conn: Connection, agent: Agent) -> None:
    spec = Agent()
    spec.CopyFrom(agent)
    spec.ClearField("tools")
    await conn.execute(
        """INSERT INTO runner.agents VALUES ($1, $2, $3)
           ON CONFLICT (id) DO UPDATE SET spec = $2, tools = $3""",
        agent.id,
        spec.SerializeToString(),
        list(agent.tools),
    )


async def delete(conn: Connection, agent_id: str) -> bool:
    return await conn.execute("DELETE FROM runner.agents WHERE id = $1", agent_id) != "DELETE 0"


def _agent(row: Row) -> Agent:
    agent = Agent.FromString(row["spec"])
    agent.tools.extend(row["tools"])
    return agent
