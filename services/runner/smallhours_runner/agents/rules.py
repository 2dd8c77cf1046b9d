"""What an administrator may define. Each refusal names the field."""

import json
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format

from smallhours.runner.v1 import agents_pb2
from smallhours.service import checks
from smallhours.tool_definition import Definition
from smallhours_runner.tools import net

MAX_TOOLS = 200
MAX_DESCRIPTION = 4000
MAX_SCHEMA_BYTES = 32_000
MODEL = re.compile(r"(openai|anthropic):[!-~]{1,200}")


def check_agent(agent: agents_pb2.Agent) -> None:
    _name("agent.id", agent.id, "a-z0-9_-", 63, "lower-case letters, digits, - and _")
    checks.text("agent.instructions", agent.instructions, 100_000)
    checks.text("agent.description", agent.description, 500)
    checks.length("agent.tools", agent.tools, MAX_TOOLS)
    checks.number("agent.price_micros", agent.price_micros, 0, 10**15)
    checks.number("agent.max_concurrent_runs", agent.max_concurrent_runs, 0, 1_000_000)
    if agent.model and not MODEL.fullmatch(agent.model):
        raise checks.invalid("agent.model", "must be openai:NAME or anthropic:NAME")
    if agent.remote_url:
        check_url("agent.remote_url", agent.remote_url)
        if agent.model:
            raise checks.invalid("agent.model", "cannot be set together with remote_url")
    elif agent.price_micros:
        raise checks.invalid("agent.price_micros", "is only for an agent with a remote_url")
    limits = agent.limits
    if limits.time.ToNanoseconds():
        checks.number("agent.limits.time in seconds", limits.time.seconds, 1, 86_400)
    checks.number("agent.limits.model_requests", limits.model_requests or 1, 1, 1000)
    checks.number("agent.limits.cost_micros", limits.cost_micros or 1, 1, 10**15)
    checks.number("agent.limits.output_tokens", limits.output_tokens or 1, 1, 200_000)


def check_connector(connector: agents_pb2.Connector) -> None:
    _name("connector.id", connector.id, "a-z0-9-", 24, "lower-case letters, digits and -")
    check_url("connector.url", connector.url)


def check_url(field: str, text: str) -> None:
    try:
        url = net.check_url(checks.text(field, text, 2000, required=True))
    except net.FetchError as error:
        raise checks.invalid(field, f"is wrong: {error}") from None
    if url.user or url.password:
        raise checks.invalid(field, "must not hold a user name or password")


def bearer_token(field: str, text: str) -> str:
    """The token, without the `Bearer` or the line break that it may have been pasted with."""
    token = re.sub(r"(?i)^bearer\s+", "", checks.text(field, text, 8000, required=True).strip())
    if not re.fullmatch(r"[!-~]+", token):
        raise checks.invalid(field, "must be printable ASCII with no spaces")
    return token


def client_tool(tool: agents_pb2.Tool) -> Definition:
    _name("tool.name", tool.name, "A-Za-z0-9_-", 64, "letters, digits, - and _")
    if "__" in tool.name:
        raise checks.invalid("tool.name", "must not contain __, which marks a connector's tools")
    try:
        parameters = json_format.MessageToDict(tool.parameters)
    except (ValueError, json_format.Error):
        raise checks.invalid("tool.parameters", "must be JSON") from None
    return Definition(
        tool.name,
        checks.text("tool.description", tool.description, MAX_DESCRIPTION),
        _object_schema("tool.parameters", parameters),
        writes=tool.effect != agents_pb2.EFFECT_READ,
    )


def connector_tools(
    connector_id: str, listed: list[Definition], read_tools: set[str]
) -> dict[str, Definition]:
    """A server's tools as the catalogue holds them, by the server's own names."""
    checks.length("the server's list of tools", listed, MAX_TOOLS)
    tools, taken = {}, set()
    for tool in listed:
        # Providers allow fewer characters in a name than MCP does.
        name = f"{connector_id}__{re.sub(r'[^A-Za-z0-9_-]', '_', tool.name)}"[:64]
        if name in taken:
            raise checks.invalid("connector", f"has two tools that would both be named {name}")
        taken.add(name)
        tools[tool.name] = Definition(
            name,
            tool.description[:MAX_DESCRIPTION],
            _object_schema(f"the schema of {name}", tool.parameters),
            writes=not read_tools & {tool.name, name},
        )
    if unknown := sorted(read_tools - tools.keys() - taken):
        offered = ", ".join(tools) or "none"
        raise checks.invalid("read_tools", f"names {unknown[0]!r}, but the server has: {offered}")
    return tools


def _object_schema(field: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    if (size := len(json.dumps(schema))) > MAX_SCHEMA_BYTES:
        raise checks.invalid(field, f"has {size:,} bytes; the limit is {MAX_SCHEMA_BYTES:,}")
    complete = {"type": "object", "properties": {}, **schema}
    if complete["type"] != "object" or not isinstance(complete["properties"], dict):
        raise checks.invalid(field, "must be the JSON Schema of an object")
    return complete


def _name(field: str, value: str, characters: str, limit: int, in_words: str) -> None:
    if not re.fullmatch(f"[{characters}]+", checks.text(field, value, limit, required=True)):
        raise checks.invalid(field, f"may hold only {in_words}")
