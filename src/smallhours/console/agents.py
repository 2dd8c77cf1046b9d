"""The agents, and which tools each is granted."""

import asyncio

from aiohttp import web

from smallhours import errors
from smallhours.console.sessions import Notice
from smallhours.console.visit import Visit, redirect
from smallhours.runner.v1 import agents_pb2
from smallhours.runner.v1.agents_pb2 import Agent, Tool


async def listed(visit: Visit) -> web.Response:
    pages = await visit.call(visit.client.list_agents, page_token=visit.query("page"))
    return await visit.page(
        "agents.html", agents=pages.first.agents, more=pages.first.next_page_token
    )


async def one(visit: Visit) -> web.Response:
    agent, tools = await asyncio.gather(
        _named(visit), visit.call(lambda: list(visit.client.list_tools(page_size=1000)))
    )
    known = {tool.name for tool in tools}
    gone = [Tool(name=name) for name in agent.tools if name not in known]
    automatic = [tool.name for tool in tools if tool.automatic and not tool.disabled]
    tools = [tool for tool in tools if not tool.automatic or tool.name in agent.tools]
    groups = {
        "Reads": [tool for tool in tools if tool.effect == agents_pb2.EFFECT_READ],
        "Writes": [tool for tool in tools if tool.effect != agents_pb2.EFFECT_READ],
        "No longer in the catalogue": gone,
    }
    return await visit.page(
        "agent.html",
        agent=agent,
        groups=groups,
        automatic=automatic,
        client_executed=agents_pb2.EXECUTOR_CLIENT,
    )


async def grant(visit: Visit) -> web.Response:
    """Applies only the boxes that changed, so that a stale page undoes nobody else's change."""
    agent = await _named(visit)
    before, ticked = set(visit.form.get("had", ())), set(visit.form.get("tool", ()))
    kept = [name for name in agent.tools if name not in before - ticked]
    agent.tools[:] = kept + sorted(ticked - before - set(kept))
    try:
        await visit.call(visit.client.put_agent, agent=agent)
        visit.session.notice = Notice(f"Saved the tools of {agent.id}.")
    except (errors.InvalidArgument, errors.FailedPrecondition, errors.NotFound) as error:
        visit.session.notice = Notice(error.message, failed=True)
    return redirect(f"/agents/{agent.id}")


async def _named(visit: Visit) -> Agent:
    return (await visit.call(visit.client.get_agent, id=visit.request.match_info["id"])).agent
