"""An MCP server that knows whom a scheduled run acts for, by checking the run's grant.

    python examples/tool_server.py 8800

Register http://127.0.0.1:8800/mcp with PutConnector and `auth: CONNECTOR_AUTH_GRANT`.
"""

import os
import sys

import grpc
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from smallhours.grants.v1 import grants_pb2, grants_pb2_grpc

GRANTS = os.environ.get("SMALLHOURS_GRANTS_ADDR", "127.0.0.1:7453")
TICKETS = {"user-1": ["Renew the certificate"], "user-2": ["Order more paper"]}

server = MCPServer("tickets")


async def verified_user(context: Context) -> str:
    grant = (context.headers or {}).get("authorization", "").removeprefix("Bearer ")
    # VerifyGrant needs no other credential. Across a network, use grpc.aio.secure_channel.
    async with grpc.aio.insecure_channel(GRANTS) as channel:
        try:
            reply = await grants_pb2_grpc.GrantServiceStub(channel).VerifyGrant(
                grants_pb2.VerifyGrantRequest(token=grant), timeout=5
            )
        except grpc.aio.AioRpcError as error:
            raise ToolError(f"The grant was not accepted: {error.code().name}.") from None
    return reply.claims.user_id


@server.tool()
async def open_tickets(context: Context) -> str:
    """List the user's open tickets."""
    return "\n".join(TICKETS.get(await verified_user(context), [])) or "None."


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]), stateless_http=True)
