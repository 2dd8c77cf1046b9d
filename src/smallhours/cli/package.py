"""A package: agents and a named set of schedules, in YAML. Keys are named as in the API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from yaml import MappingNode, Node

from smallhours.cli import files, values, yaml_file
from smallhours.cli.exits import Mistake
from smallhours.cli.yaml_file import at, mapping, sequence, text
from smallhours.runner.v1.agents_pb2 import Agent, RunLimits
from smallhours.scheduler.v1.schedule_pb2 import Schedule

M = TypeVar("M", Agent, Schedule)
Reader = Callable[[Node, str], Any]
MAX_ENTRIES = 10_000


@dataclass(frozen=True)
class Entry(Generic[M]):
    message: M
    node: Node = field(compare=False)
    keys: Mapping[str, Node] = field(compare=False)

    def place(self, key: str = "") -> str:
        return at(self.keys.get(key, self.node), "").place


@dataclass(frozen=True)
class Package:
    name: str
    agents: list[Entry[Agent]]
    schedules: list[Entry[Schedule]] | None  # None: the file has no such key, so none is touched


def read(file: Path, zone_of: Callable[[str, str], str]) -> Package:
    """`zone_of(package, schedule)` is the zone of a schedule for which the file states none."""
    try:
        return yaml_file.read(files.read(file), lambda root: _package(root, zone_of))
    except yaml_file.Misread as error:
        raise Mistake(f"{file}:{error.place}: {error}") from None


def _scalar(convert: Callable[[str], Any]) -> Reader:
    def read_scalar(node: Node, key: str) -> Any:
        written = text(node, key)
        try:
            return convert(written)
        except ValueError as error:
            raise at(node, f"{key} is {written[:100]!r}, but {error}.") from None

    return read_scalar


def _names(node: Node, key: str) -> list[str]:
    return [text(each, f"An entry of {key}") for each in sequence(node, key, 200)]


def _labels(node: Node, key: str) -> dict[str, str]:
    if isinstance(node, MappingNode) and len(node.value) > 20:
        raise at(node, f"{key} has {len(node.value):,} entries; the limit is 20.")
    return {name: text(value, name) for name, value in mapping(node, key).items()}


def _limits(node: Node, key: str) -> RunLimits:
    return RunLimits(**_fields(mapping(node, key, _LIMITS), _LIMITS))


_NUMBER, _FLAG = _scalar(values.whole_number), _scalar(values.flag)
_DURATION, _DOLLARS = _scalar(values.duration), _scalar(values.micros)
_ZONE = _scalar(lambda name: values.zone(name).key)
# A schedule is matched by its name, so another spelling would delete it and book a new one.
_NAME = _scalar(values.name)
_LIMITS = {"time": _DURATION, "model_requests": _NUMBER, "cost": _DOLLARS, "output_tokens": _NUMBER}
_AGENT: dict[str, Reader] = {
    **dict.fromkeys(("id", "description", "instructions", "model", "remote_url"), text),
    "tools": _names,
    "price": _DOLLARS,
    "limits": _limits,
    "max_concurrent_runs": _NUMBER,
}
_SCHEDULE: dict[str, Reader] = {
    **dict.fromkeys(("agent_id", "prompt", "when", "channel_id", "end_time"), text),
    "name": _NAME,
    "time_zone": _ZONE,
    "approved_tools": _names,
    "read_only": _FLAG,
    "labels": _labels,
    "budget": _scalar(values.budget),
    "max_runs": _NUMBER,
    "grace": _DURATION,
    "time_limit": _DURATION,
    "omit_history": _FLAG,
}


def _fields(keys: Mapping[str, Node], readers: Mapping[str, Reader]) -> dict[str, Any]:
    return {
        f"{key}_micros" if readers[key] is _DOLLARS else key: readers[key](node, key)
        for key, node in keys.items()
    }


def _require(node: Node, keys: Mapping[str, Node], what: str, *required: str) -> None:
    if missing := [key for key in required if key not in keys]:
        raise at(node, f"{what} needs {' and '.join(missing)}.")


def _agent(node: Node) -> Entry[Agent]:
    keys = mapping(node, "An agent", _AGENT)
    _require(node, keys, "An agent", "id")
    return Entry(Agent(**_fields(keys, _AGENT)), node, keys)


def _schedule(node: Node, zone_of: Callable[[str], str]) -> Entry[Schedule]:
    keys = mapping(node, "A schedule", _SCHEDULE)
    _require(node, keys, "A schedule", "name", "agent_id", "prompt", "when")
    fields = _fields(keys, _SCHEDULE)
    zone = fields["time_zone"] = fields.get("time_zone") or zone_of(fields["name"])
    if "end_time" in keys:
        in_zone = _scalar(lambda written: values.last_moment(written, zone))
        fields["end_time"] = in_zone(keys["end_time"], "end_time")
    if fields.get("approved_tools") == []:
        # To the API an empty list means all of the agent's tools.
        fields["read_only"] = True
    return Entry(Schedule(**fields), node, keys)


def _distinct(entries: list[Entry[M]], key: str) -> list[Entry[M]]:
    first: dict[str, Entry[M]] = {}
    for entry in entries:
        name = getattr(entry.message, key)
        if first.setdefault(name, entry) is not entry:
            line = first[name].place(key).partition(":")[0]
            raise at(entry.keys[key], f"The {key} {name!r} is already used on line {line}.")
    return entries


def _package(root: Node, zone_of: Callable[[str, str], str]) -> Package:
    keys = mapping(root, "A package", ("name", "time_zone", "agents", "schedules"))
    if "agents" not in keys:
        _require(root, keys, "A package with no agents", "schedules")
    name = _NAME(keys["name"], "name") if "name" in keys else ""
    zone = _ZONE(keys["time_zone"], "time_zone") if "time_zone" in keys else ""
    nodes = sequence(keys["agents"], "agents", MAX_ENTRIES) if "agents" in keys else []
    agents = _distinct([_agent(node) for node in nodes], "id")
    if "schedules" not in keys:
        return Package(name, agents, None)
    # Never the file's name: two files called alike would delete each other's schedules.
    _require(root, keys, "A package with schedules", "name")
    schedules = [
        _schedule(node, lambda schedule: zone or zone_of(name, schedule))
        for node in sequence(keys["schedules"], "schedules", MAX_ENTRIES)
    ]
    return Package(name, agents, _distinct(schedules, "name"))
