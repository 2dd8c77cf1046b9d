"""AgentService: agents, the catalogue and connectors."""

from yarl import URL

from smallhours import errors
from smallhours.runner.v1 import agents_pb2 as pb
from smallhours.service import audit, callers, checks
from smallhours.service.db import Connection, Executor
from smallhours.service.paging import Page
from smallhours.tool_definition import ToolError
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, Principal
from smallhours_runner.agents import registry, remote_tokens, rules, store
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import catalogue, connectors, late, values
from smallhours_runner.tools.definitions import AUTOMATIC


class AgentHandlers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    async def PutAgent(self, request: pb.PutAgentRequest, caller: Principal) -> pb.PutAgentResponse:
        agent = request.agent
        agent.builtin = False
        rules.check_agent(agent)
        token = remote_tokens.checked(request)
        _refuse_builtin(agent.id)
        agent.tools[:] = [name for name in dict.fromkeys(agent.tools) if name not in AUTOMATIC]
        async with self._db.transaction() as conn:
            await catalogue.lock(conn)
            known = await catalogue.find(conn, list(agent.tools))
            if unknown := [name for name in agent.tools if name not in known]:
                problem = f"names {unknown[0][:100]!r}, which ListTools does not list"
                raise checks.invalid("agent.tools", problem)
            if not request.validate_only:
                await store.put(conn, agent)
                await remote_tokens.put(conn, self._runtime.cipher, agent, token)
                await self._audit(conn, caller, "agent.put", agent.id, tools=",".join(agent.tools))
        return pb.PutAgentResponse(agent=registry.with_limits(agent))

    async def GetAgent(self, request: pb.GetAgentRequest, caller: Principal) -> pb.GetAgentResponse:
        checks.text("id", request.id, checks.MAX_ID, required=True)
        found = await registry.resolve(self._runtime, self._db.pool, [request.id])
        if not found:
            raise checks.not_found("agent", request.id)
        return pb.GetAgentResponse(agent=_as_seen(found[request.id].spec, caller))

    async def ListAgents(
        self, request: pb.ListAgentsRequest, caller: Principal
    ) -> pb.ListAgentsResponse:
        page = Page(request, str)
        after = "".join(page.after)
        found = await store.page(self._db.pool, after, page.limit)
        found += [runnable.spec for name, runnable in registry.BUILTIN.items() if name > after]
        seen = sorted((_as_seen(agent, caller) for agent in found), key=lambda agent: agent.id)
        agents, token = page.cut(seen, lambda agent: [agent.id], pb.Agent.ByteSize)
        return pb.ListAgentsResponse(agents=agents, next_page_token=token)

    async def DeleteAgent(
        self, request: pb.DeleteAgentRequest, caller: Principal
    ) -> pb.DeleteAgentResponse:
        _refuse_builtin(checks.text("id", request.id, checks.MAX_ID, required=True))
        async with self._db.transaction() as conn:
            if not await store.delete(conn, request.id):
                raise checks.not_found("agent", request.id)
            await self._audit(conn, caller, "agent.delete", request.id)
        return pb.DeleteAgentResponse()

    async def ListTools(
        self, request: pb.ListToolsRequest, caller: Principal
    ) -> pb.ListToolsResponse:
        page = Page(request, str)
        entries = await catalogue.page(self._db.pool, "".join(page.after), page.limit)
        tools, token = page.cut(list(map(_tool, entries)), lambda t: [t.name], pb.Tool.ByteSize)
        return pb.ListToolsResponse(tools=tools, next_page_token=token)

    async def PutTool(self, request: pb.PutToolRequest, caller: Principal) -> pb.PutToolResponse:
        tool = request.tool
        name = checks.text("tool.name", tool.name, 64, required=True)
        async with self._db.transaction() as conn:
            await catalogue.lock(conn)
            await _change_tool(conn, tool, (await catalogue.find(conn, [name])).get(name))
            await catalogue.set_disabled(conn, name, tool.disabled)
            stored = _tool((await catalogue.find(conn, [name]))[name])
            effect, disabled = pb.Effect.Name(stored.effect), str(stored.disabled).lower()
            await self._audit(conn, caller, "tool.put", name, effect=effect, disabled=disabled)
        return pb.PutToolResponse(tool=stored)

    async def DeleteTool(
        self, request: pb.DeleteToolRequest, caller: Principal
    ) -> pb.DeleteToolResponse:
        name = checks.text("name", request.name, 64, required=True)
        async with self._db.transaction() as conn:
            await catalogue.lock(conn)
            if not (entry := (await catalogue.find(conn, [name])).get(name)):
                raise checks.not_found("tool", name)
            if not entry.by_client:
                raise errors.FailedPrecondition(
                    "NOT_A_CLIENT_TOOL", f"{name} cannot be deleted. Disable it with PutTool."
                )
            await catalogue.delete(conn, [name])
            await self._audit(conn, caller, "tool.delete", name)
        return pb.DeleteToolResponse()

    async def PutConnector(
        self, request: pb.PutConnectorRequest, caller: Principal
    ) -> pb.PutConnectorResponse:
        connector, token = request.connector, request.discovery_token
        rules.check_connector(connector)
        token = token and rules.bearer_token("discovery_token", token)
        try:
            listed = await (await late.load("tools.mcp_client")).list_tools(connector.url, token)
        except ToolError as error:
            raise errors.FailedPrecondition(
                "CONNECTOR_UNREACHABLE", f"Could not list the connector's tools. {error}"
            ) from None
        tools = rules.connector_tools(connector.id, listed, set(request.read_tools))
        async with self._db.transaction() as conn:
            await catalogue.lock(conn)
            if before := await connectors.get(conn, connector.id):
                await catalogue.delete(
                    conn, list({*before.tools} - {t.name for t in tools.values()})
                )
                # Users gave their tokens to the old server, not to this one.
                if (URL(before.url).origin(), before.auth) != (
                    URL(connector.url).origin(),
                    connector.auth,
                ):
                    await connectors.disconnect_everyone(conn, connector.id)
            await connectors.put(conn, connector)
            for remote_name, tool in tools.items():
                await catalogue.put(conn, tool, connector.id, remote_name)
            reads = ",".join(tool.name for tool in tools.values() if not tool.writes)
            await self._audit(conn, caller, "connector.put", connector.id, read_tools=reads)
            return pb.PutConnectorResponse(connector=await _connector(conn, connector.id, caller))

    async def ListConnectors(
        self, request: pb.ListConnectorsRequest, caller: Principal
    ) -> pb.ListConnectorsResponse:
        page = Page(request, str)
        found = await connectors.page(
            self._db.pool, caller.user_id, "".join(page.after), page.limit
        )
        for connector in found if caller.role != ROLE_ADMIN else ():
            connector.url = ""
        shown, token = page.cut(found, lambda connector: [connector.id], pb.Connector.ByteSize)
        return pb.ListConnectorsResponse(connectors=shown, next_page_token=token)

    async def DeleteConnector(
        self, request: pb.DeleteConnectorRequest, caller: Principal
    ) -> pb.DeleteConnectorResponse:
        async with self._db.transaction() as conn:
            await catalogue.lock(conn)
            connector = await _connector(conn, request.id, caller)
            await catalogue.delete(conn, list(connector.tools))
            await connectors.delete(conn, connector.id)
            await self._audit(conn, caller, "connector.delete", connector.id)
        return pb.DeleteConnectorResponse()

    async def PutConnectorToken(
        self, request: pb.PutConnectorTokenRequest, caller: Principal
    ) -> pb.PutConnectorTokenResponse:
        callers.require_enabled(caller)
        token = rules.bearer_token("token", request.token)
        async with self._db.transaction() as conn:
            await catalogue.lock(conn)
            connector = await _connector(conn, request.connector_id, caller)
            if connector.auth != pb.CONNECTOR_AUTH_USER_TOKEN:
                raise errors.FailedPrecondition(
                    "TOKEN_NOT_USED", f"The connector {connector.id} does not take users' tokens."
                )
            cipher = self._runtime.cipher
            await connectors.put_token(conn, cipher, caller.user_id, connector.id, token)
            await self._audit(conn, caller, "connector.connect", connector.id)
        return pb.PutConnectorTokenResponse()

    async def DeleteConnectorToken(
        self, request: pb.DeleteConnectorTokenRequest, caller: Principal
    ) -> pb.DeleteConnectorTokenResponse:
        async with self._db.transaction() as conn:
            connector = await _connector(conn, request.connector_id, caller)
            await connectors.delete_token(conn, caller.user_id, connector.id)
            await self._audit(conn, caller, "connector.disconnect", connector.id)
        return pb.DeleteConnectorTokenResponse()

    async def _audit(
        self, conn: Connection, caller: Principal, action: str, target: str, **details: str
    ) -> None:
        await audit.record(self._db, conn, audit.Entry(caller, action, target, details=details))


def _refuse_builtin(agent_id: str) -> None:
    if agent_id in registry.BUILTIN:
        raise errors.FailedPrecondition(
            "AGENT_IS_BUILTIN", f"{agent_id} is built in, and cannot be replaced or deleted."
        )


def _as_seen(agent: pb.Agent, caller: Principal) -> pb.Agent:
    seen = pb.Agent()
    seen.CopyFrom(agent)
    if caller.role != ROLE_ADMIN:
        seen.instructions = seen.remote_url = ""
    return registry.with_limits(seen)


async def _connector(conn: Executor, connector_id: str, caller: Principal) -> pb.Connector:
    checks.text("the connector's id", connector_id, checks.MAX_ID, required=True)
    if not (connector := await connectors.get(conn, connector_id, caller.user_id)):
        raise checks.not_found("connector", connector_id)
    return connector


async def _change_tool(conn: Connection, tool: pb.Tool, entry: catalogue.Entry | None) -> None:
    """Without an executor or an effect, an existing tool keeps its own."""
    writes = tool.effect != pb.EFFECT_READ
    if tool.executor == pb.EXECUTOR_CLIENT:
        if entry and not entry.by_client:
            raise errors.AlreadyExists("TOOL_EXISTS", f"{tool.name} is a tool of the server's.")
        await catalogue.put(conn, rules.client_tool(tool))
    elif not entry:
        raise checks.invalid("tool.executor", "must be EXECUTOR_CLIENT to define a new tool")
    elif tool.effect and writes != entry.definition.writes:
        if not (entry.remote or entry.by_client):
            raise checks.invalid("tool.effect", "cannot be changed for a built-in tool")
        await catalogue.set_writes(conn, tool.name, writes)


def _tool(entry: catalogue.Entry) -> pb.Tool:
    return pb.Tool(
        name=entry.definition.name,
        description=entry.definition.description,
        parameters=values.to_struct(entry.definition.parameters),
        effect=pb.EFFECT_WRITE if entry.definition.writes else pb.EFFECT_READ,
        executor=pb.EXECUTOR_CLIENT if entry.by_client else pb.EXECUTOR_SERVER,
        disabled=entry.disabled,
        connector_id=entry.remote.connector_id if entry.remote else "",
        automatic=entry.definition.name in AUTOMATIC,
    )
