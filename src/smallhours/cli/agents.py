"""`smallhours agents` and `smallhours connectors`."""

import getpass
import sys
from typing import Any, Literal

from cyclopts import App

from smallhours import errors
from smallhours.cli import output, values
from smallhours.cli.exits import Mistake
from smallhours.cli.session import LIST, PLAIN, ListOptions, Options
from smallhours.client import Client
from smallhours.runner.v1.agents_pb2 import Agent, Connector, ConnectorAuth

agents = App(name="agents", help="Define agents and grant them tools. Changes need an admin key.")
connectors = App(name="connectors", help="Register MCP servers, and store tokens for them.")


def find(client: Client, agent_id: str) -> Agent | None:
    try:
        return client.get_agent(id=agent_id).agent
    except errors.NotFound:
        return None


@agents.command(name="list")
def list_(*, options: ListOptions = LIST) -> None:
    """List agents."""
    with options.connect() as client:
        found = options.take(client.list_agents(page_size=options.page_size))
    columns: dict[str, Any] = {
        "id": lambda a: a.id,
        "runs on": _engine,
        "tools": lambda a: len(a.tools),
        "description": lambda a: a.description,
    }
    output.table(options.json, found, columns, "No agents.", wrap=("runs on", "description"))


@agents.command
def show(agent: str, /, *, options: Options = PLAIN) -> None:
    """Show an agent."""
    with options.connect() as client:
        _show(client.get_agent(id=agent).agent, options)


@agents.command
def put(
    agent: str,
    /,
    *,
    instructions: str | None = None,
    model: str | None = None,
    description: str | None = None,
    tool: list[str] | None = None,
    remote_url: str | None = None,
    remote_token: bool = False,
    price: str | None = None,
    options: Options = PLAIN,
) -> None:
    """Define an agent, or change what you name of one. `apply` can also set its limits.

    Parameters
    ----------
    instructions
        Its system prompt.
    model
        Such as openai:gpt-4o-mini. Default: the deployment's.
    description
        For people.
    tool
        Its tools, in place of those it has. Repeat it for more.
    remote_url
        A URL that speaks AG-UI, in place of a model.
    remote_token
        Read a secret from standard input, for a remote agent to know its caller by.
    price
        Dollars a run, for a remote agent.
    """
    typed = {
        "instructions": instructions,
        "model": model,
        "description": description,
        "remote_url": remote_url,
        "price_micros": None if price is None else values.amount("--price", price),
    }
    with options.connect() as client:
        changed = find(client, agent) or Agent(id=agent)
        for field, value in typed.items():
            if value is not None:
                setattr(changed, field, value)
        if tool is not None:
            changed.tools[:] = values.names(tool)
        token = _read_token() if remote_token else None
        _show(client.put_agent(agent=changed, remote_token=token).agent, options)


@agents.command
def grant(agent: str, /, *tools: str, options: Options = PLAIN) -> None:
    """Give an agent more tools. With create_schedule, users may schedule it."""
    with options.connect() as client:
        changed = client.get_agent(id=agent).agent
        changed.tools[:] = dict.fromkeys([*changed.tools, *values.names(tools)])
        _show(client.put_agent(agent=changed).agent, options)


@agents.command
def revoke(agent: str, /, *tools: str, options: Options = PLAIN) -> None:
    """Take tools from an agent, and so from its schedules."""
    with options.connect() as client:
        changed, taken = client.get_agent(id=agent).agent, values.names(tools)
        if missing := [name for name in taken if name not in changed.tools]:
            raise Mistake(f"{agent} has no tool {missing[0]!r}. It has: {', '.join(changed.tools)}")
        changed.tools[:] = [name for name in changed.tools if name not in taken]
        _show(client.put_agent(agent=changed).agent, options)


@agents.command
def delete(agent: str, /, *, options: Options = PLAIN) -> None:
    """Delete an agent. Its schedules are switched off when they next fire."""
    with options.connect() as client:
        output.result(options.json, client.delete_agent(id=agent), f"Deleted {agent}.")


@agents.command
def tools(*, options: ListOptions = LIST) -> None:
    """List the tools that can be granted."""
    with options.connect() as client:
        found = options.take(client.list_tools(page_size=options.page_size))
    columns: dict[str, Any] = {
        "name": lambda t: t.name,
        "effect": lambda t: "disabled" if t.disabled else output.word(t, "effect"),
        "description": lambda t: output.one_line(t.description.partition(". ")[0], 100),
    }
    output.table(options.json, found, columns, "No tools.", wrap=["description"])


@connectors.command(name="list")
def list_connectors(*, options: ListOptions = LIST) -> None:
    """List connectors."""
    with options.connect() as client:
        found = options.take(client.list_connectors(page_size=options.page_size))
    columns: dict[str, Any] = {
        "id": lambda c: c.id,
        "url": lambda c: c.url,
        "auth": lambda c: (output.word(c, "auth") or "none") + ", stored" * c.connected,
        "tools": lambda c: len(c.tools),
    }
    output.table(options.json, found, columns, "No connectors.", wrap=["url"])


@connectors.command(name="put")
def put_connector(
    connector: str,
    url: str,
    /,
    *,
    auth: Literal["user-token", "grant"] | None = None,
    read: list[str] | None = None,
    ask_token: bool = False,
    options: Options = PLAIN,
) -> None:
    """Register an MCP server and put its tools in the catalogue. It needs an admin key.

    Parameters
    ----------
    auth
        The bearer token that it is sent. Default: none.
    read
        One of its tools that only reads. Repeat it for more. The rest count as writes.
    ask_token
        Read a token for listing its tools from standard input. It is not stored.
    """
    with options.connect() as client:
        stored = client.put_connector(
            connector=Connector(id=connector, url=url, auth=values.member(ConnectorAuth, auth)),
            read_tools=values.names(read),
            discovery_token=_read_token() if ask_token else "",
        ).connector
    output.result(options.json, stored, "\n  ".join([f"Registered {stored.id}:", *stored.tools]))


@connectors.command
def connect(connector: str, /, *, options: Options = PLAIN) -> None:
    """Store your token for a connector. It is read from standard input."""
    with options.connect() as client:
        reply = client.put_connector_token(connector_id=connector, token=_read_token())
    output.result(options.json, reply, f"Stored your token for {connector}.")


@connectors.command
def disconnect(connector: str, /, *, options: Options = PLAIN) -> None:
    """Forget your token for a connector."""
    with options.connect() as client:
        reply = client.delete_connector_token(connector_id=connector)
    output.result(options.json, reply, f"Forgot your token for {connector}.")


@connectors.command(name="delete")
def delete_connector(connector: str, /, *, options: Options = PLAIN) -> None:
    """Remove a connector with its tools and tokens. It needs an admin key."""
    with options.connect() as client:
        output.result(options.json, client.delete_connector(id=connector), f"Deleted {connector}.")


def _read_token() -> str:
    """Never an argument, which shell history and `ps` would show."""
    return (getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()).strip()


def _engine(agent: Agent) -> str:
    return "built-in" if agent.builtin else agent.remote_url or agent.model or "the default model"


def _show(agent: Agent, options: Options) -> None:
    if options.json:
        return output.dump(agent)
    return output.details(
        {
            "Id": agent.id,
            "Description": agent.description,
            "Runs on": _engine(agent),
            "Price": agent.price_micros and f"{output.dollars(agent.price_micros)} a run",
            "Tools": ", ".join(agent.tools) or "none",
            "Time limit": output.span(agent.limits.time),
            "Cost limit": agent.limits.cost_micros and output.dollars(agent.limits.cost_micros),
            "Model requests": agent.limits.model_requests,
            "Output tokens": agent.limits.output_tokens,
            "Runs at once": agent.max_concurrent_runs,
            "Instructions": agent.instructions,
        }
    )
