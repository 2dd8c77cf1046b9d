"""`smallhours apply`."""

import collections
import difflib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from google.protobuf.message import Message

from smallhours import booking, errors
from smallhours.cli import agents, lookup, output, package, session
from smallhours.cli.package import Entry, Package
from smallhours.cli.session import PLAIN, Options
from smallhours.client import Client
from smallhours.runner.v1.agents_pb2 import EFFECT_WRITE, EXECUTOR_CLIENT, Agent, Tool
from smallhours.scheduler.v1.schedule_pb2 import Schedule

_MARKS = {"create": "+", "update": "~", "delete": "-", "unchanged": "="}
# The key that a refusal is about, where it names no field.
_KEY_OF = {
    **dict.fromkeys(("INVALID_WHEN", "TOO_FREQUENT", "TIME_IN_PAST"), "when"),
    **dict.fromkeys(("AGENT_NOT_FOUND", "AGENT_NOT_BOOKABLE"), "agent_id"),
    "CHANNEL_NOT_FOUND": "channel_id",
    "TOOL_NOT_GRANTED": "approved_tools",
}


@dataclass(frozen=True)
class Change:
    kind: str
    after: Any  # an Agent or a Schedule; for a deletion, as it was
    before: Any = None
    fields: tuple[str, ...] = ()


def apply(
    file: Annotated[Path, Parameter(alias="-f", allow_leading_hyphen=True)],
    *,
    dry_run: bool = False,
    options: Options = PLAIN,
) -> None:
    """Make agents and schedules match a YAML package.

    Schedules that were once in the package and no longer are get deleted. Agents never are.

    Parameters
    ----------
    file
        The package, or - for standard input.
    dry_run
        Show the difference, and change nothing.
    """
    with options.connect() as client:

        @functools.cache
        def zones() -> dict[tuple[str, str], str]:
            stored = client.list_schedules(page_size=1000)
            return {(each.set_name, each.name): each.time_zone for each in stored}

        # A schedule keeps its zone, so that applying from another machine moves no clock.
        wanted = package.read(file, lambda *key: zones().get(key) or session.time_zone())
        _resolve_channels(client, file, wanted)
        changes = [_plan_agent(client, file, entry) for entry in wanted.agents]
        altered = [change for change in changes if change.kind != "unchanged"]
        # Agents and schedules live in two services, so all is checked before either is written.
        if dry_run or altered:
            planned = _rehearse(client, file, wanted, altered)
        if not dry_run:
            for entry, change in zip(wanted.agents, changes, strict=True):
                if change.kind != "unchanged":
                    client.put_agent(agent=entry.message)
            schedules = [entry.message for entry in wanted.schedules or ()]
            planned = _apply(client, file, wanted, schedules, dry_run=False)
    _report([*changes, *planned], dry_run, options.json)


def _placed(error: errors.Error, file: Path, entry: Entry[Any]) -> errors.Error:
    field = re.split(r"\W", error.metadata.get("field", "").removeprefix("agent."))[0]
    place = entry.place(_KEY_OF.get(error.reason, field.removesuffix("_micros")))
    return type(error)(error.reason, f"{file}:{place}: {error.message}")


def _resolve_channels(client: Client, file: Path, wanted: Package) -> None:
    find = functools.cache(functools.partial(lookup.channel, client))
    for entry in wanted.schedules or ():
        try:
            entry.message.channel_id = find(entry.message.channel_id)
        except errors.NotFound as error:
            raise _placed(error, file, entry) from None


def _plan_agent(client: Client, file: Path, entry: Entry[Agent]) -> Change:
    try:
        after = client.put_agent(agent=entry.message, validate_only=True).agent
    except (errors.InvalidArgument, errors.FailedPrecondition, errors.AlreadyExists) as error:
        raise _placed(error, file, entry) from None
    before = agents.find(client, after.id)
    if before is None:
        return Change("create", after)
    names = Agent.DESCRIPTOR.fields_by_name
    fields = tuple(name for name in names if getattr(before, name) != getattr(after, name))
    return Change("update" if fields else "unchanged", after, before, fields)


def _apply(
    client: Client, file: Path, wanted: Package, schedules: list[Schedule], dry_run: bool
) -> list[Change]:
    if wanted.schedules is None:
        return []
    try:
        reply = client.apply_schedules(set_name=wanted.name, schedules=schedules, dry_run=dry_run)
    except errors.Error as error:
        if found := re.match(r"schedules\[([0-9]+)\] (?:\(.*?['\"]\): )?", error.message):
            error.message = error.message[found.end() :]
            raise _placed(error, file, wanted.schedules[int(found[1])]) from None
        raise
    return [
        Change(output.word(change, "kind"), change.schedule, change.previous, tuple(change.fields))
        for change in reply.changes
    ]


def _rehearse(client: Client, file: Path, wanted: Package, altered: list[Change]) -> list[Change]:
    """A dry run, though the scheduler cannot yet see what the package does to agents.

    A new agent is played by a built-in, and tools that are not granted yet are held back. The
    answer is then given the real agent and tools.
    """
    future = {change.after.id: change for change in altered}
    writes = {tool.name for tool in client.list_tools(page_size=1000) if _can_be_approved(tool)}
    entries, stand_ins = wanted.schedules or [], []
    for entry in entries:
        schedule = Schedule.FromString(entry.message.SerializeToString())
        if agent := future.get(schedule.agent_id):
            if missing := sorted({*schedule.approved_tools} - (writes & {*agent.after.tools})):
                message = (
                    f"{missing[0]!r} is not a write tool that its agent has in unattended runs."
                )
                error = errors.InvalidArgument("TOOL_NOT_GRANTED", message)
                raise _placed(error, file, entry)
            schedule.agent_id = schedule.agent_id if agent.before else "reminder"
            schedule.ClearField("approved_tools")
        stand_ins.append(schedule)
    changes = _apply(client, file, wanted, stand_ins, dry_run=True)
    for position, (entry, change) in enumerate(zip(entries, changes, strict=False)):
        if agent := future.get(entry.message.agent_id):
            granted = [name for name in agent.after.tools if name in writes]
            changes[position] = _as_it_will_be(change, entry.message, granted)
    return changes


def _can_be_approved(tool: Tool) -> bool:
    """Only for the rehearsal's picture. What is stored, the runner decides."""
    unattended = tool.executor != EXECUTOR_CLIENT and tool.name not in booking.TOOLS
    return unattended and tool.effect == EFFECT_WRITE and not tool.disabled


def _as_it_will_be(change: Change, wanted: Schedule, granted: list[str]) -> Change:
    after = Schedule.FromString(change.after.SerializeToString())
    before = change.before if change.kind == "update" else change.after
    after.agent_id = wanted.agent_id
    anew = change.kind == "create" or any(
        getattr(before, name) != getattr(after, name)
        for name in ("prompt", "agent_id", "read_only")
    )
    if wanted.approved_tools or (anew and not wanted.read_only):
        after.approved_tools[:] = sorted({*(wanted.approved_tools or granted)} & {*granted})
    if change.kind == "create":
        return Change("create", after)
    names = dict.fromkeys([*change.fields, "agent_id", "approved_tools"])
    fields = tuple(name for name in names if getattr(before, name) != getattr(after, name))
    return Change("update" if fields else "unchanged", after, before, fields)


def _report(changes: list[Change], dry_run: bool, as_json: bool) -> None:
    if as_json:
        listed = [{"kind": c.kind, _noun(c): c.after, "fields": c.fields} for c in changes]
        return output.dump({"dry_run": dry_run, "changes": listed})
    for change in changes:
        if change.kind != "unchanged":
            name = getattr(change.after, "name", change.after.id)
            output.say(f"{_MARKS[change.kind]} {_noun(change)} {output.one_line(name)}")
            for line in _lines(change):
                output.say(output.indented(line, "    "))
    counts = collections.Counter(change.kind for change in changes)
    verbs = {
        kind: f"to {kind}" if dry_run else f"{kind}d" for kind in ("create", "update", "delete")
    }
    summary = ", ".join(f"{counts[kind]:,} {verbs.get(kind, kind)}" for kind in _MARKS)
    return output.say(f"{summary}.{' Nothing was changed.' * dry_run}")


def _noun(change: Change) -> str:
    return str(change.after.DESCRIPTOR.name.lower())


def _lines(change: Change) -> Iterator[str]:
    if change.kind == "create" and isinstance(change.after, Schedule):
        yield f"{change.after.description}; next {output.full_moment(change.after.next_run_time)}"
        yield f"may write with: {_shown(change.after, 'approved_tools')}"
    elif change.kind == "create":
        yield f"tools: {_shown(change.after, 'tools')}"
    for field in change.fields:
        old, new = _shown(change.before, field), _shown(change.after, field)
        key = field.removesuffix("_micros")
        if "\n" in old + new or len(old + new) > 60:
            yield f"{key}:"
            lines = list(difflib.unified_diff(old.split("\n"), new.split("\n"), n=1, lineterm=""))
            yield from (f"  {line[0]} {line[1:]}" for line in lines[3:] if line[0] != "@")
        else:
            yield f"{key}: {old} → {new}"


def _shown(message: Message, field: str) -> str:
    value = getattr(message, field)
    if isinstance(value, bool):
        return str(value).lower()
    if field == "limits":
        return "\n".join(
            f"{name.removesuffix('_micros')}: {_shown(value, name)}"
            for name in value.DESCRIPTOR.fields_by_name
        )
    show: Any = {
        **dict.fromkeys(("tools", "approved_tools"), ", ".join),
        **dict.fromkeys(("grace", "time_limit", "time"), output.span),
        **dict.fromkeys(("price_micros", "cost_micros"), output.dollars),
        "labels": output.pairs,
        "budget": output.budget,
        "end_time": output.full_moment,
        "channel_id": output.channel,
    }.get(field, str)
    return show(value) or "none"
