"""HandoffService: the scheduler's way in."""

import itertools
from collections.abc import Sequence, Sized

from smallhours.runner.v1 import channels_pb2
from smallhours.runner.v1 import handoff_pb2 as pb
from smallhours.service import audit, checks
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner import erase
from smallhours_runner.agents import registry
from smallhours_runner.channels import members, messages
from smallhours_runner.credits import ledger
from smallhours_runner.feed import deliveries, webhooks
from smallhours_runner.runs import endings, queue, records
from smallhours_runner.runs.admission import Admission
from smallhours_runner.runtime import Runtime
from smallhours_runner.turn import Job

MAX_BATCH = 2000


def _bounded(field: str, items: Sized) -> None:
    checks.length(field, items, MAX_BATCH)


def _check_ids(field: str, values: Sequence[str]) -> None:
    _bounded(field, values)
    if not all(map(checks.is_uuid, values)):
        raise checks.invalid(field, "must hold UUIDs")


class HandoffHandlers:
    def __init__(self, runtime: Runtime, admission: Admission) -> None:
        self._runtime, self._db, self._admission = runtime, runtime.db, admission

    async def CheckBookings(
        self, request: pb.CheckBookingsRequest, _caller: Principal
    ) -> pb.CheckBookingsResponse:
        _bounded("bookings", bookings := request.bookings)
        places = [
            (b.channel_id or members.private_channel_id(b.user_id), b.user_id) for b in bookings
        ]
        async with self._db.pool.acquire() as conn:
            inside = await members.current(conn, set(places))
            absent = set(places) - inside
            if new := {
                place for place in absent if place[0] == members.private_channel_id(place[1])
            }:
                await members.ensure_private(conn, [user_id for _, user_id in new])
                inside |= new
            agents = await registry.resolve(self._runtime, conn, {b.agent_id for b in bookings})
            terms = {name: await registry.booking_terms(conn, agents[name]) for name in agents}
            paid = {name for name, agent in agents.items() if agent.needs_credit}
            payers = {b.user_id for b in bookings if b.agent_id in paid}
            funded = await ledger.with_purchased_credit(conn, list(payers)) if payers else set()
        response = pb.CheckBookingsResponse()
        for booking, place in zip(bookings, places, strict=True):
            check = response.checks.add(channel_id=place[0])
            if booking.agent_id not in agents:
                check.refusal = "AGENT_NOT_FOUND"
            elif place not in inside:
                check.refusal = "CHANNEL_NOT_FOUND"
            else:
                check.write_tools[:], check.user_bookable = terms[booking.agent_id]
                check.lacks_credit = booking.agent_id in paid and booking.user_id not in funded
        return response

    async def HandOff(self, request: pb.HandOffRequest, _caller: Principal) -> pb.HandOffResponse:
        _bounded("handoffs", handoffs := request.handoffs[:])
        return pb.HandOffResponse(refused=await self._admission.admit(handoffs) if handoffs else ())

    async def CollectOutcomes(
        self, request: pb.CollectOutcomesRequest, _caller: Principal
    ) -> pb.CollectOutcomesResponse:
        _check_ids("run_ids", run_ids := request.run_ids[:])
        return await records.outcomes(self._db.pool, run_ids)

    async def WithdrawRuns(
        self, request: pb.WithdrawRunsRequest, _caller: Principal
    ) -> pb.WithdrawRunsResponse:
        _check_ids("run_id", [item.run_id for item in request.withdrawals])
        _check_ids("schedule_id", [item.schedule_id for item in request.withdrawals])

        def how(item: pb.Withdrawal) -> tuple[str, str, bool]:
            return item.reason or "WITHDRAWN", item.detail, item.even_if_started

        for (reason, detail, started_too), group in itertools.groupby(
            sorted(request.withdrawals, key=how), how
        ):
            ending = endings.cancelled(reason, detail)
            # A cancelled row under the run's id bars a handoff that is still on its way.
            bars = [
                Job(w.run_id, w.user_id, "", "", "", "", "", True, w.schedule_id) for w in group
            ]
            async with self._db.transaction() as conn:
                await queue.record_unstarted(self._db, conn, bars, ending)
                run_ids = [bar.id for bar in bars]
                await queue.cancel(self._db, conn, run_ids, ending, started_too=started_too)
        return pb.WithdrawRunsResponse()

    async def PostNotices(
        self, request: pb.PostNoticesRequest, _caller: Principal
    ) -> pb.PostNoticesResponse:
        _bounded("notices", notices := request.notices)
        async with self._db.transaction() as conn:
            inside = await members.current(conn, {(n.channel_id, n.user_id) for n in notices})
            outside = {n.user_id for n in notices if (n.channel_id, n.user_id) not in inside}
            await members.ensure_private(conn, list(outside))
            posts = [_notice(n, (n.channel_id, n.user_id) in inside) for n in notices]
            await messages.post(self._db, conn, posts)
        return pb.PostNoticesResponse()

    async def StopUsers(
        self, request: pb.StopUsersRequest, caller: Principal
    ) -> pb.StopUsersResponse:
        _bounded("user_ids", request.user_ids)
        user_ids = [checks.user_id("user_ids", user_id) for user_id in request.user_ids]
        async with self._db.transaction() as conn:
            entries = [
                audit.Entry(caller, "webhook.delete", webhook_id, user_id)
                for webhook_id, user_id in await webhooks.delete_owned(conn, user_ids)
            ]
            await audit.record(self._db, conn, *entries)
            # Unattended runs end with their grants.
            if run_ids := await records.live_attended(conn, user_ids):
                ending = endings.cancelled("USER_DISABLED", "Its user was disabled.")
                await queue.cancel(self._db, conn, run_ids, ending, started_too=True)
        return pb.StopUsersResponse()

    async def CheckDeliveries(
        self, request: pb.CheckDeliveriesRequest, _caller: Principal
    ) -> pb.CheckDeliveriesResponse:
        _check_ids("run_ids", run_ids := request.run_ids[:])
        _check_ids("schedule_id", [request.schedule_id])
        user_id = checks.user_id("user_id", request.user_id)
        failures = await deliveries.failures(self._db.pool, user_id, request.schedule_id, run_ids)
        return pb.CheckDeliveriesResponse(failures=failures)

    async def ForgetUser(
        self, request: pb.ForgetUserRequest, _caller: Principal
    ) -> pb.ForgetUserResponse:
        user_id = checks.user_id("user_id", request.user_id)
        pseudonym = checks.user_id("pseudonym", request.pseudonym)
        return pb.ForgetUserResponse(done=await erase.forget(self._db, user_id, pseudonym))


def _notice(notice: pb.Notice, is_member: bool) -> messages.NewMessage:
    return messages.NewMessage(
        notice.channel_id if is_member else members.private_channel_id(notice.user_id),
        channels_pb2.AUTHOR_PLATFORM,
        notice.text,
        user_id=notice.user_id,
        agent_id=notice.agent_id,
        run_id=notice.run_id,
        schedule_id=notice.schedule_id,
        notice_kind=notice.kind,
        notice_reason=notice.reason,
        dedupe_key=f"notice {notice.id}",
    )
