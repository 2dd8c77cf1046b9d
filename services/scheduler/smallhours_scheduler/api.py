"""SchedulerService."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from google.protobuf.message import Message

from smallhours import errors
from smallhours.scheduler.v1 import scheduler_pb2 as pb
from smallhours.service import audit, checks, requests
from smallhours.service.callers import require_enabled
from smallhours.service.db import Connection, Database
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import Principal
from smallhours_scheduler import (
    authority,
    booking,
    changes,
    erasure,
    fields,
    firings,
    liveness,
    schedules,
    sets,
    switches,
)
from smallhours_scheduler.neighbours import Neighbours
from smallhours_scheduler.settings import Limits
from smallhours_scheduler.stored import Stored
from smallhours_scheduler.when import describe, first_time, parse

Response = TypeVar("Response", bound=Message)

_PREVIEW_DEFAULT, _PREVIEW_MAX = 5, 100
# Leaves room below the year 9999 for a hundred occurrences a century apart to be cut short.
_PREVIEW_UNTIL = datetime(9000, 1, 1, tzinfo=UTC)


class SchedulerHandlers:
    def __init__(self, db: Database, neighbours: Neighbours, limits: Limits) -> None:
        self._db = db
        self._neighbours = neighbours
        self._bookings = booking.Bookings(db, neighbours, limits)
        self._warnings = liveness.Warnings(db)

    async def CreateSchedule(
        self, request: pb.CreateScheduleRequest, caller: Principal
    ) -> pb.CreateScheduleResponse:
        async def create() -> pb.CreateScheduleResponse:
            require_enabled(caller)
            draft = booking.draft(caller, request.schedule)
            check = await self._bookings.check(booking.place(draft))
            row = booking.approved(caller, draft, check, preview=request.validate_only)
            warnings = booking.credit_warnings([(row.agent_id, check)])
            warnings += await self._warnings.about([row.agent_id])
            return await self._bookings.create(booking.New(caller, request, row, warnings))

        return await self._or_earlier(caller, request, pb.CreateScheduleResponse, create())

    async def GetSchedule(
        self, request: pb.GetScheduleRequest, caller: Principal
    ) -> pb.GetScheduleResponse:
        return pb.GetScheduleResponse(**await self._shown(await self._get(caller, request.id)))

    async def ListSchedules(
        self, request: pb.ListSchedulesRequest, caller: Principal
    ) -> pb.ListSchedulesResponse:
        page = Page(request, str)
        owner = checks.text("user_id", request.user_id, checks.MAX_ID)
        agent_id = checks.text("agent_id", request.agent_id, checks.MAX_ID)
        # A filter can only narrow what the credential reaches.
        outside = caller.user_id and owner not in ("", caller.user_id)
        if outside or (caller.agent_id and agent_id not in ("", caller.agent_id)):
            return pb.ListSchedulesResponse()
        found = await schedules.page(
            self._db.pool,
            user_id=caller.user_id or owner,
            agent_id=caller.agent_id or agent_id,
            channel_id=caller.channel_id,
            labels=fields.labels_json(request.labels) if request.labels else "",
            state=request.state,
            before=page.after[0] if page.after else "",
            limit=page.limit,
        )
        rows, token = page.cut(found, lambda row: [row.id], fields.weight)
        return pb.ListSchedulesResponse(
            schedules=map(fields.schedule_message, rows),
            next_page_token=token,
            warnings=await self._warnings.about({row.agent_id for row in rows}),
        )

    async def UpdateSchedule(
        self, request: pb.UpdateScheduleRequest, caller: Principal
    ) -> pb.UpdateScheduleResponse:
        async def update() -> pb.UpdateScheduleResponse:
            require_enabled(caller)
            schedule, dry_run = request.schedule, request.validate_only
            old = await self._get(caller, schedule.id, "schedule.id")
            names = fields.masked(schedule, request.update_mask.paths)
            asked = booking.merged(caller, old, schedule, names)
            check = await self._bookings.check(booking.place(asked))
            warnings = booking.credit_warnings([(asked.agent_id, check)])
            warnings += await self._warnings.about([asked.agent_id])

            async def work(conn: Connection) -> pb.UpdateScheduleResponse:
                row = await self._bookings.update_in(conn, caller, request, names, (asked, check))
                message = fields.schedule_message(row)
                return pb.UpdateScheduleResponse(schedule=message, warnings=warnings)

            return await self._once(caller, request, pb.UpdateScheduleResponse, work, dry_run)

        return await self._or_earlier(caller, request, pb.UpdateScheduleResponse, update())

    async def PauseSchedule(
        self, request: pb.PauseScheduleRequest, caller: Principal
    ) -> pb.PauseScheduleResponse:
        note = checks.text("note", request.note, fields.MAX_NOTE).strip()
        row = await switches.pause(self._db, caller, checks.uuid("schedule", request.id), note)
        return pb.PauseScheduleResponse(**await self._shown(row))

    async def ResumeSchedule(
        self, request: pb.ResumeScheduleRequest, caller: Principal
    ) -> pb.ResumeScheduleResponse:
        require_enabled(caller)
        old = await self._get(caller, request.id)
        check = await self._bookings.check(booking.place(old))
        try:
            authority.require_found(old, check)
        except errors.NotFound as error:
            message = f"This schedule cannot run. {error.message}"
            raise errors.FailedPrecondition(error.reason, message) from None
        row = await switches.resume(self._bookings, caller, old.id)
        response = pb.ResumeScheduleResponse(**await self._shown(row))
        response.warnings.extend(booking.credit_warnings([(row.agent_id, check)]))
        return response

    async def DeleteSchedule(
        self, request: pb.DeleteScheduleRequest, caller: Principal
    ) -> pb.DeleteScheduleResponse:
        schedule_id = checks.uuid("schedule", request.id)

        async def work(conn: Connection) -> pb.DeleteScheduleResponse:
            await switches.delete(self._db, conn, caller, schedule_id, request.etag)
            return pb.DeleteScheduleResponse()

        return await self._once(caller, request, pb.DeleteScheduleResponse, work)

    async def TriggerSchedule(
        self, request: pb.TriggerScheduleRequest, caller: Principal
    ) -> pb.TriggerScheduleResponse:
        require_enabled(caller)
        schedule_id = checks.uuid("schedule", request.id)
        warnings = await self._warnings.about([])

        async def work(conn: Connection) -> pb.TriggerScheduleResponse:
            row = await switches.trigger(self._db, conn, caller, schedule_id)
            return pb.TriggerScheduleResponse(firing=fields.firing_message(row), warnings=warnings)

        return await self._once(caller, request, pb.TriggerScheduleResponse, work)

    async def ListFirings(
        self, request: pb.ListFiringsRequest, caller: Principal
    ) -> pb.ListFiringsResponse:
        schedule = await self._get(caller, request.schedule_id, "schedule_id")
        page = Page(request, str)
        before = page.after[0] if page.after else ""
        found = await firings.page(self._db.pool, schedule.id, before, page.limit)
        rows, token = page.cut(found, lambda row: [row["id"]], lambda row: 4 * len(row["detail"]))
        shown = [fields.firing_message(row) for row in rows]
        ended = [firing.run_id for firing in shown if firing.run_id and firing.HasField("end_time")]
        failures = await self._neighbours.delivery_failures(schedule.user_id, schedule.id, ended)
        for firing in shown:
            firing.delivery_failure = failures.get(firing.run_id, "")
        return pb.ListFiringsResponse(
            firings=shown,
            next_page_token=token,
            warnings=await self._warnings.about([schedule.agent_id]),
        )

    async def PreviewSchedule(
        self, request: pb.PreviewScheduleRequest, caller: Principal
    ) -> pb.PreviewScheduleResponse:
        if request.count < 0:
            raise checks.invalid("count", "must not be negative")
        if request.HasField("after_time"):
            now = request.after_time.ToDatetime(UTC)
        else:
            now = await schedules.now(self._db.pool)
        rule = parse(request.when, request.time_zone, now)
        times = [first_time(rule, now, self._bookings.limits.floor)]
        count = min(request.count or _PREVIEW_DEFAULT, _PREVIEW_MAX)
        while len(times) < count and times[-1] < _PREVIEW_UNTIL:
            if not (following := rule.next_after(times[-1])):
                break
            times.append(following)
        response = pb.PreviewScheduleResponse(
            description=describe(rule),
            time_zone=rule.zone.key,
            warnings=await self._warnings.about([]),
        )
        for time in times:
            response.times.add().FromDatetime(time)
        return response

    async def ApplySchedules(
        self, request: pb.ApplySchedulesRequest, caller: Principal
    ) -> pb.ApplySchedulesResponse:
        async def apply() -> pb.ApplySchedulesResponse:
            require_enabled(caller)
            wanted = await sets.read(self._bookings, caller, request)
            warnings = booking.credit_warnings((row.agent_id, check) for row, check in wanted)
            warnings += await self._warnings.about({row.agent_id for row, _ in wanted})

            async def work(conn: Connection) -> pb.ApplySchedulesResponse:
                response = await sets.apply(self._bookings, conn, caller, request, wanted)
                response.warnings.extend(warnings)
                return response

            dry_run = request.dry_run
            return await self._once(caller, request, pb.ApplySchedulesResponse, work, dry_run)

        return await self._or_earlier(caller, request, pb.ApplySchedulesResponse, apply())

    async def GetSweepStatus(
        self, request: pb.GetSweepStatusRequest, caller: Principal
    ) -> pb.GetSweepStatusResponse:
        status = await liveness.read(self._db.pool)
        status.warnings.extend(map(liveness.hold_warning, status.holds))
        return status

    async def HoldFiring(
        self, request: pb.HoldFiringRequest, caller: Principal
    ) -> pb.HoldFiringResponse:
        agent_id = checks.text("hold.agent_id", request.hold.agent_id, checks.MAX_ID).strip()
        note = checks.text("hold.note", request.hold.note, fields.MAX_NOTE).strip()
        async with self._db.transaction() as conn:
            hold = await liveness.hold(conn, agent_id, note)
            await audit.record(self._db, conn, audit.Entry(caller, "firing.hold", agent_id))
        self._warnings.forget()
        response = pb.HoldFiringResponse(hold=hold)
        if agent_id and not await schedules.any_of_agent(self._db.pool, agent_id):
            response.warnings.append(f"No schedule has the agent {agent_id!r}. Check its id.")
        return response

    async def ReleaseFiring(
        self, request: pb.ReleaseFiringRequest, caller: Principal
    ) -> pb.ReleaseFiringResponse:
        agent_id = checks.text("agent_id", request.agent_id, checks.MAX_ID).strip()
        async with self._db.transaction() as conn:
            await liveness.release(conn, agent_id)
            await audit.record(self._db, conn, audit.Entry(caller, "firing.release", agent_id))
            await self._db.notify(conn, changes.DUE_TOPIC)
        self._warnings.forget()
        left = await liveness.holds(self._db.pool)
        return pb.ReleaseFiringResponse(warnings=map(liveness.hold_warning, left))

    async def ResumeSchedules(
        self, request: pb.ResumeSchedulesRequest, caller: Principal
    ) -> pb.ResumeSchedulesResponse:
        if not request.cause:
            raise checks.invalid("cause", "is required")
        checks.text("agent_id", request.agent_id, checks.MAX_ID)
        response = await switches.resume_all(self._bookings, caller, request)
        response.warnings.extend(await self._warnings.about([request.agent_id]))
        return response

    async def EraseUser(
        self, request: pb.EraseUserRequest, caller: Principal
    ) -> pb.EraseUserResponse:
        user_id = checks.user_id("user_id", request.user_id)
        done, pseudonym = await erasure.begin(self._db, self._neighbours, caller, user_id)
        return pb.EraseUserResponse(done=done, pseudonym=pseudonym)

    async def _get(self, caller: Principal, schedule_id: str, field: str = "id") -> Stored:
        found = await schedules.get(self._db.pool, checks.uuid("schedule", schedule_id, field))
        return authority.visible(caller, schedule_id, found)

    async def _shown(self, row: Stored) -> dict[str, Any]:
        warnings = await self._warnings.about([row.agent_id])
        return {"schedule": fields.schedule_message(row), "warnings": warnings}

    async def _once(
        self,
        caller: Principal,
        request: Any,
        response_type: type[Response],
        work: Callable[[Connection], Awaitable[Response]],
        dry_run: bool = False,
    ) -> Response:
        if not dry_run:
            return await requests.once(self._db, caller, request, response_type, work)
        async with self._db.transaction() as conn:
            return await work(conn)

    async def _or_earlier(
        self,
        caller: Principal,
        request: Any,
        response_type: type[Response],
        attempt: Awaitable[Response],
    ) -> Response:
        """A repeat gets the first answer even when its checks would no longer pass."""
        try:
            return await attempt
        except Exception:
            first = await requests.earlier(self._db, caller, request, response_type)
            if first is None:
                raise
            return first
