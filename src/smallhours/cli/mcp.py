"""The command that gives an MCP host the booking tools."""

from smallhours.cli.exits import Mistake


def mcp(*, agent: str, channel: str | None = None, user: str | None = None) -> None:
    """Give an MCP host the booking tools, over stdio.

    Parameters
    ----------
    agent
        The agent that carries out what is booked.
    channel
        Where it posts. Default: the user's private channel.
    user
        The user to act for. Default: SMALLHOURS_USER, or the local stack's.
    """
    import asyncio

    from smallhours import mcp_server
    from smallhours.cli import session
    from smallhours.client import USER

    if not agent.strip():
        raise Mistake("--agent needs an agent's id. `smallhours agents list` shows them.")
    env = session.environment() | ({USER.name: user} if user else {})
    asyncio.run(mcp_server.serve(env, agent.strip(), channel or "", session.time_zone()))
