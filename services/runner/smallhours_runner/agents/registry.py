"""From an agent's id to something that can take a turn."""

from collections.abc import Awaitable, Callable, Iterable

from smallhours.runner.v1.agents_pb2 import Agent
from smallhours.service.db import Executor
from smallhours_runner.agents import reminder, store
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import catalogue, late
from smallhours_runner.turn import Result, Runnable, Turn

_HEAVY = 125


def with_limits(agent: Agent) -> Agent:
    """Fills in the limits that are not set."""
    limits = agent.limits
    if not limits.time.ToNanoseconds():
        limits.time.FromSeconds(15 * 60)
    limits.model_requests = limits.model_requests or 25
    limits.cost_micros = limits.cost_micros or 2_000_000
    limits.output_tokens = limits.output_tokens or 4096
    return agent


def _late(module: str) -> Callable[[Turn], Awaitable[Result]]:
    async def run(turn: Turn) -> Result:
        result: Result = await (await late.load(module)).run(turn)
        return result

    return run


def _builtin(agent_id: str, description: str, *tools: str) -> Agent:
    return with_limits(Agent(id=agent_id, description=description, tools=tools, builtin=True))


_REMINDER = _builtin("reminder", "Posts its prompt.")
_WATCH = _builtin(
    "competitor-watch",
    "Reports what changed on the pages in watchlist.csv.",
    "fetch_url",
    "read_file",
    "write_file",
)
BUILTIN = {
    _REMINDER.id: Runnable(_REMINDER, reminder.run, needs_credit=False, weight=1),
    _WATCH.id: Runnable(_WATCH, _late("agents.watch"), needs_credit=False, weight=_HEAVY),
}
_RUN_MODEL, _RUN_REMOTE = _late("agents.loop"), _late("agents.remote")


async def resolve(
    runtime: Runtime, conn: Executor, agent_ids: Iterable[str]
) -> dict[str, Runnable]:
    """Those of these agents that exist."""
    wanted = set(agent_ids)
    found = {agent_id: BUILTIN[agent_id] for agent_id in wanted & BUILTIN.keys()}
    if defined := list(wanted - found.keys()):
        for agent in map(with_limits, await store.find(conn, defined)):
            if agent.remote_url:
                found[agent.id] = Runnable(agent, _RUN_REMOTE, agent.price_micros > 0, _HEAVY)
            else:
                found[agent.id] = Runnable(agent, _RUN_MODEL, True, _HEAVY)
    return found


async def booking_terms(conn: Executor, runnable: Runnable) -> tuple[list[str], bool]:
    """The write tools that an unattended run could have now, and whether a user may book it."""
    agent = runnable.spec
    tools = await catalogue.granted(conn, agent) if agent.tools else {}
    return catalogue.unattended_writes(tools), agent.builtin or "create_schedule" in tools


async def may_use(conn: Executor, agent_id: str, tool: str) -> bool:
    """Whether the agent is granted this tool now, and the tool is enabled."""
    agent = BUILTIN[agent_id].spec if agent_id in BUILTIN else Agent(id=agent_id)
    return tool in await catalogue.granted(conn, agent)
