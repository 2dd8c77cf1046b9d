"""The booking tools as an MCP server over stdio, for one user, agent and channel."""

import asyncio
import importlib.metadata
import uuid
from collections.abc import Callable
from typing import Any

import grpc
import mcp.types as types
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from smallhours import booking, errors, settings, transport
from smallhours.client import API_KEY, Client, connection
from smallhours.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from smallhours.tool_definition import Definition, ToolError

FindChannel = Callable[[Client], str]


async def serve(
    env: settings.Env, agent_id: str, find_channel: FindChannel, time_zone: str
) -> None:
    """Until the host closes stdin.

    A host starts its servers when it starts, perhaps before the stack is up, so nothing is asked
    of the services until a tool is called.
    """
    with Client(env=env, timeout=10, retry_for=3) as client:
        async with _scheduler(env) as channel:
            desk: booking.Desk | None = None

            async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
                nonlocal desk
                if call.name not in booking.TOOLS:
                    known = ", ".join(booking.TOOLS)
                    raise MCPError(types.INVALID_PARAMS, f"No such tool. There are: {known}.")
                try:
                    desk = desk or booking.Desk(
                        SchedulerServiceStub(channel),
                        transport.credentials(API_KEY(env), client.user),
                        agent_id,
                        await asyncio.to_thread(_settle_channel, client, find_channel),
                        time_zone,
                    )
                    answer = await desk.call(call.name, call.arguments or {}, str(uuid.uuid4()))
                except ToolError as error:
                    return _result(str(error), is_error=True)
                return _result(answer, is_error=False)

            server = Server(
                "smallhours",
                title="Smallhours",
                version=importlib.metadata.version("smallhours"),
                instructions=(
                    "Books instructions to be carried out later, with nobody present, by the "
                    f"Smallhours agent {agent_id!r}. That agent sees nothing of this conversation, "
                    "so each prompt must stand alone. Results are posted to its channel, not here. "
                    f"Times are read in {time_zone} unless you name another zone."
                ),
                on_list_tools=_list_tools,
                on_call_tool=call_tool,
            )
            async with stdio_server() as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())


async def _list_tools(*_: Any) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[_declare(tool) for tool in booking.TOOLS.values()])


def _declare(tool: Definition) -> types.Tool:
    return types.Tool(
        name=tool.name,
        title=tool.name.replace("_", " ").capitalize(),
        description=tool.description,
        input_schema=tool.parameters,
        annotations=types.ToolAnnotations(
            read_only_hint=not tool.writes,
            # Only a booking leaves all that stands as it was.
            destructive_hint=tool.writes and tool.name != "create_schedule",
            open_world_hint=False,
        ),
    )


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def _settle_channel(client: Client, find_channel: FindChannel) -> str:
    """The channel's id, once the key is known to act for one user."""
    try:
        # An admin key that names nobody would reach everyone's schedules.
        if not client.get_principal().principal.user_id:
            raise errors.InvalidArgument(
                "USER_REQUIRED", "This key acts for no user: add --user to `smallhours mcp`."
            )
        return find_channel(client)
    except errors.Error as error:
        said = f"{booking.NOT_AVAILABLE}, and nothing was changed. Tell the user: {error.message}"
        raise ToolError(said) from None


def _scheduler(env: settings.Env) -> grpc.aio.Channel:
    """With TLS exactly when the client would use it."""
    endpoint = connection.dial("scheduler", env, None)
    endpoint.channel.close()
    if not endpoint.tls:
        return grpc.aio.insecure_channel(endpoint.address, transport.CHANNEL_OPTIONS)
    credentials = transport.channel_credentials(env) or grpc.ssl_channel_credentials()
    return grpc.aio.secure_channel(endpoint.address, credentials, transport.CHANNEL_OPTIONS)
