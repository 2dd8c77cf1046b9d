"""RunService."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator
from uuid import UUID

from smallhours.errors import FailedPrecondition
from smallhours.runner.v1 import channels_pb2
from smallhours.runner.v1 import runs_pb2 as pb
from smallhours.service import audit, callers, checks, ids, requests, telemetry
from smallhours.service.db import Connection
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner.agents import registry
from smallhours_runner.channels import members, messages
from smallhours_runner.runs import endings, queue, records, stream
from smallhours_runner.runs.precedence import Precedence
from smallhours_runner.runtime import Runtime
from smallhours_runner.turn import Job

MAX_TEXT = 100_000
_CANCEL_WAIT = 3.0


class RunHandlers:
    def __init__(self, runtime: Runtime, precedence: Precedence) -> None:
        self._runtime, self._db, self._precedence = runtime, runtime.db, precedence

    async def StartRun(self, request: pb.StartRunRequest, caller: Principal) -> pb.StartRunResponse:
        callers.require_enabled(caller)
        self._precedence.claim()
        labels = checks.labels("labels", request.labels)
        job = Job(
            id=ids.new_id(),
            user_id=caller.user_id,
            agent_id=checks.text("agent_id", request.agent_id, checks.MAX_ID, required=True),
            channel_id="",
            prompt=checks.text("prompt", request.prompt, MAX_TEXT, required=True),
            time_zone=checks.zone(request.time_zone).key,
            labels_json=json.dumps(labels) if labels else "",
            purchased_credits_only=caller.purchased_credits_only,
            role=caller.role,
            key_id=caller.key_id,
            auto_approve=request.approval_mode == pb.APPROVAL_MODE_AUTO,
        )

        async def start(conn: Connection) -> pb.StartRunResponse:
            if not await registry.resolve(self._runtime, conn, [job.agent_id]):
                raise checks.not_found("agent", job.agent_id)
            job.channel_id = await members.require(conn, caller, request.channel_id)
            prompt = messages.NewMessage(
                job.channel_id, channels_pb2.AUTHOR_USER, job.prompt, job.user_id, run_id=job.id
            )
            if not (sequence := (await messages.post(self._db, conn, [prompt]))[0]):
                raise checks.not_found("channel", job.channel_id)
            job.prompt_sequence = sequence
            await queue.add_attended(self._db, conn, job, telemetry.traceparent())
            return pb.StartRunResponse(run=await _run(conn, caller, job.id))

        return await requests.once(self._db, caller, request, pb.StartRunResponse, start)

    async def GetRun(self, request: pb.GetRunRequest, caller: Principal) -> pb.GetRunResponse:
        row = await records.visible(self._db.pool, caller, request.id)
        return pb.GetRunResponse(run=records.to_run(row))

    async def ListRuns(self, request: pb.ListRunsRequest, caller: Principal) -> pb.ListRunsResponse:
        page = Page(request, UUID)
        rows = await records.listed(self._db.pool, caller.user_id, request, page)
        found = [records.to_run(row) for row in rows]
        runs, token = page.cut(found, lambda run: [run.id], pb.Run.ByteSize)
        return pb.ListRunsResponse(runs=runs, next_page_token=token)

    async def WatchRun(
        self, request: pb.WatchRunRequest, caller: Principal
    ) -> AsyncGenerator[pb.WatchRunResponse, None]:
        after = checks.number("after_sequence", request.after_sequence, 0, 2**62)
        async with contextlib.aclosing(
            stream.events(self._db, caller, request.id, after)
        ) as events:
            async for event in events:
                yield pb.WatchRunResponse(event=event)

    async def ResolveApproval(
        self, request: pb.ResolveApprovalRequest, caller: Principal
    ) -> pb.ResolveApprovalResponse:
        said = (request.approve, checks.text("note", request.note, 2000))
        action = "approval.approve" if request.approve else "approval.deny"
        run = await self._answer(request, caller, pb.PENDING_KIND_APPROVAL, said, action)
        return pb.ResolveApprovalResponse(run=run)

    async def SubmitToolResult(
        self, request: pb.SubmitToolResultRequest, caller: Principal
    ) -> pb.SubmitToolResultResponse:
        said = (not request.is_error, checks.text("content", request.content, MAX_TEXT))
        run = await self._answer(request, caller, pb.PENDING_KIND_CLIENT_TOOL, said, "tool.result")
        return pb.SubmitToolResultResponse(run=run)

    async def CancelRun(
        self, request: pb.CancelRunRequest, caller: Principal
    ) -> pb.CancelRunResponse:
        async with self._db.transaction() as conn:
            run = await _run(conn, caller, request.id, lock=True)
            if records.has_ended(run.state):
                return pb.CancelRunResponse(run=run)
            ending = endings.cancelled("CANCELLED", "It was cancelled by request.")
            await queue.cancel(self._db, conn, [run.id], ending, started_too=True)
            await audit.record(self._db, conn, _entry(caller, "run.cancel", run.id, run))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_WAIT):
                # From past the end, the stream is empty and closes when the run does.
                await anext(stream.events(self._db, caller, run.id, 2**62), None)
        row = await records.visible(self._db.pool, caller, run.id)
        return pb.CancelRunResponse(run=records.to_run(row))

    async def _answer(
        self,
        request: pb.ResolveApprovalRequest | pb.SubmitToolResultRequest,
        caller: Principal,
        kind: pb.PendingKind.ValueType,
        said: tuple[bool, str],
        action: str,
    ) -> pb.Run:
        callers.require_enabled(caller)
        checks.text("run_id", request.run_id, checks.MAX_ID, required=True)
        async with self._db.transaction() as conn:
            row = await records.visible(conn, caller, request.run_id, lock=True)
            run = records.to_run(row)
            call = _pending_call(run, request.call_id, kind, await queue.now_micros(conn))
            await queue.answer(self._db, conn, row, call.call_id, said, caller)
            await audit.record(self._db, conn, _entry(caller, action, call.tool, run))
            return await _run(conn, caller, run.id)


async def _run(conn: Connection, caller: Principal, run_id: str, *, lock: bool = False) -> pb.Run:
    return records.to_run(await records.visible(conn, caller, run_id, lock=lock))


def _entry(caller: Principal, action: str, target: str, run: pb.Run) -> audit.Entry:
    return audit.Entry(caller, action, target, run.user_id, run.schedule_id, run.id)


def _pending_call(
    run: pb.Run, call_id: str, kind: pb.PendingKind.ValueType, now_micros: int
) -> pb.PendingCall:
    checks.text("call_id", call_id, 1000, required=True)
    if run.state != pb.RUN_STATE_PARKED or now_micros > run.wait_until_time.ToMicroseconds():
        raise FailedPrecondition(
            "RUN_NOT_PARKED", "This run is not waiting: it was answered, has ended or timed out."
        )
    for call in run.pending_calls:
        if call.call_id == call_id and call.kind == kind:
            return call
        if call.call_id == call_id:
            other = "SubmitToolResult" if kind == pb.PENDING_KIND_APPROVAL else "ResolveApproval"
            raise FailedPrecondition("WRONG_ANSWER_KIND", f"Answer this call with {other}.")
    raise FailedPrecondition(
        "CALL_NOT_PENDING", f"The call {call_id!r} is not pending. It may be answered already."
    )
