"""The command that gives an MCP host the booking tools."""

from smallhours.cli.exits import Mistake


def mcp(*, agent: str, channel: str | None = None, user: str | None = None) -> None:
    """Give an MCP host the booking tools, over stdio.

    Parameters
    ----------
    agent
        The agent that carries out what is booked.
    channel
        Where it posts, by name or id. Default: the user's private channel.
    user
        The user to act for. Default: SMALLHOURS_USER, or the local stack's.
    """
    import asyncio

    from smallhours import errors, mcp_server
    from smallhours.cli import lookup, session
    from smallhours.client import USER, Client

    if not agent.strip():
        raise Mistake("--agent needs an agent's id. `smallhours agents list` shows them.")

    def find_channel(client: Client) -> str:
        try:
            return lookup.channel(client, channel) or client.get_channel().channel.id
        except Mistake as error:
            raise errors.InvalidArgument("CHANNEL_AMBIGUOUS", str(error)) from None

    env = session.environment() | ({USER.name: user} if user else {})
    asyncio.run(mcp_server.serve(env, agent.strip(), find_channel, session.time_zone()))
