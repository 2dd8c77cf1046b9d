"""How a tool is declared to a model, and how the model's arguments are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_TYPES = {"string": str, "boolean": bool, "integer": int}


class ToolError(Exception):
    """A call did not work. The text is for the model: the cause, and what to do next."""


@dataclass(frozen=True, slots=True)
class Definition:
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema
    writes: bool


def schema(*required: str, **properties: str | tuple[str, str]) -> dict[str, Any]:
    """A flat object. A property is the description of a string, or a type and a description."""
    typed = {k: ("string", v) if isinstance(v, str) else v for k, v in properties.items()}
    return {
        "type": "object",
        "properties": {k: {"type": kind, "description": text} for k, (kind, text) in typed.items()},
        "required": list(required),
        "additionalProperties": False,
    }


def read_arguments(tool: Definition, given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks arguments against a flat `schema`. A blank optional one counts as not sent."""
    known, required = tool.parameters["properties"], tool.parameters["required"]
    arguments = {}
    for name, value in given.items():
        if value is None or (name not in required and isinstance(value, str) and not value.strip()):
            continue
        if name not in known:
            takes = ", ".join(known) or "none"
            raise ToolError(f"{tool.name} has no argument {name[:100]!r}. It takes: {takes}.")
        kind = known[name]["type"]
        arguments[name] = _coerce(value, kind)
        if type(arguments[name]) is not _TYPES[kind]:
            raise ToolError(f"The argument {name!r} of {tool.name} must be of type {kind}.")
    if missing := [name for name in required if name not in arguments]:
        raise ToolError(f"{tool.name} needs the argument {missing[0]!r}.")
    return arguments


def _coerce(value: object, kind: str) -> object:
    """Small models quote their booleans and numbers."""
    if kind == "boolean" and isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower(), value)
    if kind == "integer" and isinstance(value, str) and value.isdecimal() and len(value) < 19:
        return int(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    return value
