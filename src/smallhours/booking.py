"""The four booking tools, shared by the runner and the MCP server.

Their user, agent and channel are the desk's and never arguments. Every answer is written for a
model to act on.
"""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Any
from zoneinfo import ZoneInfo

import grpc
from google.protobuf.timestamp_pb2 import Timestamp

from smallhours import errors, transport
from smallhours.runner.v1.runs_pb2 import BookingPreview
from smallhours.scheduler.v1 import scheduler_pb2 as api
from smallhours.scheduler.v1.schedule_pb2 import SCHEDULE_STATE_ACTIVE, Schedule, ScheduleState
from smallhours.tool_definition import Definition, ToolError, read_arguments, schema

NOT_AVAILABLE = "Scheduling is not available here"

_PROMPT = (
    "What to do at each firing, as a complete instruction to yourself. Leave the timing out of it."
)
_WHEN = (
    "To repeat at a time of day, five-field cron: '30 8 * * 1-5' is weekdays at 08:30."
    " To repeat at an interval from now: 'every:90m', 'every:2d'."
    " Once: 'in:10m', 'in:2d' or 'at:YYYY-MM-DDTHH:MM'."
)
_NAME = "A short title."
_ZONE = "An IANA zone. Leave it out unless the user names one: the default is the current one."
_ID = "The schedule's id, from list_schedules."

TOOLS = {
    tool.name: tool
    for tool in (
        Definition(
            "create_schedule",
            "Book an instruction to be carried out later in this channel, once or repeatedly,"
            " with nobody present. Returns its id and next time.",
            schema("prompt", "when", prompt=_PROMPT, when=_WHEN, name=_NAME, time_zone=_ZONE),
            writes=True,
        ),
        Definition(
            "list_schedules",
            "List the user's schedules with this agent in this channel.",
            schema(),
            writes=False,
        ),
        Definition(
            "update_schedule",
            "Change a schedule, or switch it on or off. Send only what should change.",
            schema(
                "id",
                id=_ID,
                prompt=_PROMPT,
                when=_WHEN,
                name=_NAME,
                time_zone=_ZONE,
                enabled=("boolean", "False switches it off; true switches it on."),
            ),
            writes=True,
        ),
        Definition(
            "cancel_schedule", "Delete a schedule for good.", schema("id", id=_ID), writes=True
        ),
    )
}

_FIELDS = ("prompt", "when", "name", "time_zone")
_MOST_LISTED = 100
_DEADLINE = 10.0
_RETRY_WAITS = (0.2, 0.8, 2.0)
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


@dataclass(frozen=True)
class Desk:
    """Books for one user, agent and channel. Its methods raise `ToolError`.

    `stub` is a SchedulerServiceStub on a grpc.aio channel, and `headers` carry the credential.
    """

    stub: Any
    headers: transport.Headers
    agent_id: str
    channel_id: str
    time_zone: str = ""

    async def call(
        self,
        tool: str,
        given: Mapping[str, Any],
        request_id: str,
        approved_tools: Sequence[str] | None = None,
    ) -> str:
        """Carries out a tool call. A repeat with the same `request_id` takes effect once.

        `approved_tools` are those that a person was shown. None means the agent's current ones.
        """
        arguments = read_arguments(TOOLS[tool], given)
        if tool == "create_schedule":
            create = self._creation(arguments, approved_tools, request_id=request_id)
            reply = await self._ask(self.stub.CreateSchedule, create)
            return _answer(reply.warnings, result="booked", **_in_full(reply.schedule))
        if tool == "list_schedules":
            return await self._list()
        if tool == "update_schedule":
            return await self._update(arguments, approved_tools, request_id)
        schedule = (await self._get(arguments["id"])).schedule
        delete = api.DeleteScheduleRequest(id=schedule.id, request_id=request_id)
        reply = await self._ask(self.stub.DeleteSchedule, delete)
        return _answer(reply.warnings, result="cancelled", id=schedule.id, name=schedule.name)

    async def preview(
        self, tool: str, given: Mapping[str, Any]
    ) -> tuple[str, BookingPreview | None]:
        """What a write would do, for the person who approves. It refuses what `call` would."""
        arguments = read_arguments(TOOLS[tool], given)
        if tool == "create_schedule":
            create = self._creation(arguments, None, validate_only=True)
            schedule = (await self._ask(self.stub.CreateSchedule, create)).schedule
            return await self._show("Book", schedule, new_clock=True)
        schedule = (await self._get(arguments["id"])).schedule
        if tool == "cancel_schedule":
            return f"Delete the schedule {schedule.name!r}: {schedule.description}.", None
        verb = {True: "Switch on", False: "Switch off", None: "Change"}[arguments.get("enabled")]
        before = schedule
        if update := _change(arguments, None, validate_only=True):
            schedule = (await self._ask(self.stub.UpdateSchedule, update)).schedule
            verb = f"Change and {verb.lower()}" if "enabled" in arguments else verb
        active = before.state == SCHEDULE_STATE_ACTIVE
        if not arguments.get("enabled", active or schedule.state == SCHEDULE_STATE_ACTIVE):
            schedule.ClearField("next_run_time")
            return await self._show(verb, schedule, new_clock=False)
        moved = (schedule.when, schedule.time_zone) != (before.when, before.time_zone)
        return await self._show(verb, schedule, new_clock=moved or not active)

    async def describe(self, schedule_id: str) -> str:
        """`list_schedules` for a caller that may read only one."""
        reply = await self._get(schedule_id)
        return _answer(reply.warnings, schedules=[_in_brief(reply.schedule)])

    async def switch_off(self, schedule_id: str, note: str = "") -> Any:
        pause = api.PauseScheduleRequest(id=schedule_id, note=note)
        return await self._ask(self.stub.PauseSchedule, pause)

    def _creation(
        self, arguments: Mapping[str, Any], approved_tools: Sequence[str] | None, **options: Any
    ) -> api.CreateScheduleRequest:
        schedule = Schedule(
            agent_id=self.agent_id,
            channel_id=self.channel_id,
            **{"time_zone": self.time_zone, **arguments},
        )
        if approved_tools is not None:
            schedule.approved_tools.extend(approved_tools)
            schedule.read_only = not approved_tools
        return api.CreateScheduleRequest(schedule=schedule, **options)

    async def _list(self) -> str:
        request = api.ListSchedulesRequest(agent_id=self.agent_id, page_size=1000)
        found: list[Schedule] = []
        while True:
            reply = await self._ask(self.stub.ListSchedules, request)
            found += filter(self._is_ours, reply.schedules)
            if not reply.next_page_token:
                break
            request.page_token = reply.next_page_token
        found.sort(key=lambda schedule: schedule.state != SCHEDULE_STATE_ACTIVE)
        warnings = list(reply.warnings)
        if len(found) > _MOST_LISTED:
            warnings.append(f"Only {_MOST_LISTED} of {len(found)} are shown, active ones first.")
        return _answer(warnings, schedules=[_in_brief(s) for s in found[:_MOST_LISTED]])

    async def _update(
        self, arguments: Mapping[str, Any], approved_tools: Sequence[str] | None, request_id: str
    ) -> str:
        reply = await self._get(arguments["id"])
        if update := _change(arguments, approved_tools, request_id=request_id):
            reply = await self._ask(self.stub.UpdateSchedule, update)
        active = reply.schedule.state == SCHEDULE_STATE_ACTIVE
        try:
            if arguments.get("enabled") is False and active:
                reply = await self.switch_off(reply.schedule.id)
            elif arguments.get("enabled") and not active:
                resume = api.ResumeScheduleRequest(id=reply.schedule.id)
                reply = await self._ask(self.stub.ResumeSchedule, resume)
        except ToolError as error:
            if not update:
                raise
            raise ToolError(f"The changes were saved, but it was not switched. {error}") from None
        return _answer(reply.warnings, result="updated", **_in_full(reply.schedule))

    async def _get(self, schedule_id: str) -> Any:
        reply = await self._ask(self.stub.GetSchedule, api.GetScheduleRequest(id=schedule_id))
        if not self._is_ours(reply.schedule):
            raise ToolError(_unknown(schedule_id))
        return reply

    def _is_ours(self, schedule: Schedule) -> bool:
        return (schedule.agent_id, schedule.channel_id) == (self.agent_id, self.channel_id)

    async def _show(
        self, verb: str, schedule: Schedule, *, new_clock: bool
    ) -> tuple[str, BookingPreview]:
        times = [schedule.next_run_time] if schedule.HasField("next_run_time") else []
        if new_clock:
            ask = api.PreviewScheduleRequest(
                when=schedule.when, time_zone=schedule.time_zone, count=3
            )
            times = (await self._ask(self.stub.PreviewSchedule, ask)).times
        tools = ", ".join(schedule.approved_tools)
        summary = (
            f"{verb} the schedule {schedule.name!r}: {schedule.description}."
            f" Next: {', '.join(_local(t, schedule.time_zone) for t in times) or 'none'}."
            f" Its runs may use {f'{tools} without asking' if tools else 'no write tools'}."
        )
        return summary, BookingPreview(
            description=schedule.description,
            next_times=times,
            approved_tools=schedule.approved_tools,
            prompt=schedule.prompt,
            time_zone=schedule.time_zone,
        )

    async def _ask(self, rpc: Callable[..., Any], request: Any) -> Any:
        """Each call is a read, idempotent or carries a request id, so each may be repeated."""
        for wait in (*_RETRY_WAITS, None):
            try:
                return await rpc(request, metadata=self.headers, timeout=_DEADLINE)
            except grpc.aio.AioRpcError as failure:
                error = errors.from_rpc(failure)
            if error.code not in _NO_ANSWER or wait is None:
                break
            await asyncio.sleep(wait)
        raise ToolError(_explain(error, getattr(request, "id", "")))


def _change(
    arguments: Mapping[str, Any], approved_tools: Sequence[str] | None, **options: Any
) -> api.UpdateScheduleRequest | None:
    fields = {name: arguments[name] for name in _FIELDS if name in arguments}
    if not fields:
        if "enabled" not in arguments:
            raise ToolError(f"Nothing to change. Send one of: {', '.join(_FIELDS)}, enabled.")
        return None
    if "prompt" in fields and approved_tools is not None:
        fields |= {"approved_tools": approved_tools, "read_only": not approved_tools}
    request = api.UpdateScheduleRequest(schedule=Schedule(id=arguments["id"], **fields), **options)
    request.update_mask.paths.extend(fields)
    return request


def _explain(error: errors.Error, schedule_id: str) -> str:
    if error.code in _NO_ANSWER:
        return (
            f"{NOT_AVAILABLE} right now: the scheduler did not answer. Tell the user."
            " A change may not have been made, so call list_schedules before trying it again."
        )
    if error.code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED):
        return f"{NOT_AVAILABLE}: the scheduler refused this connection. Tell the user."
    if error.reason == "SCHEDULE_NOT_FOUND" and schedule_id:
        return _unknown(schedule_id)
    return error.message


def _unknown(schedule_id: str) -> str:
    return f"There is no schedule {schedule_id[:100]!r} here. Call list_schedules for the ids."


def _local(time: Timestamp, zone: str) -> str:
    return time.ToDatetime(UTC).astimezone(ZoneInfo(zone or "UTC")).isoformat(timespec="seconds")


def _in_brief(schedule: Schedule) -> dict[str, object]:
    due = schedule.HasField("next_run_time")
    return {
        "id": schedule.id,
        "name": schedule.name,
        "when": schedule.when,
        "time_zone": schedule.time_zone,
        "next_time": _local(schedule.next_run_time, schedule.time_zone) if due else None,
        "recurring": schedule.recurring,
        "state": ScheduleState.Name(schedule.state).removeprefix("SCHEDULE_STATE_").lower(),
    } | ({"why": schedule.state_detail} if schedule.state_detail else {})


def _in_full(schedule: Schedule) -> dict[str, object]:
    return _in_brief(schedule) | {
        "description": schedule.description,
        "approved_tools": list(schedule.approved_tools),
    }


def _answer(warnings: Sequence[str], **facts: object) -> str:
    if warnings:
        facts["warnings_to_tell_the_user"] = list(warnings)
    return json.dumps(facts, ensure_ascii=False)
