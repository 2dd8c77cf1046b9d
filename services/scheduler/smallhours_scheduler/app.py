"""Puts the scheduler together: its API, its loops, and the sweep as a command."""

from datetime import timedelta
from functools import partial
from pathlib import Path

from smallhours import settings
from smallhours.scheduler.v1 import audit_pb2, scheduler_pb2
from smallhours.service import lifecycle
from smallhours.service.audit import AuditHandlers
from smallhours.service.callers import AskGrants, Callers
from smallhours.service.lifecycle import Service
from smallhours.type.v1 import access_pb2
from smallhours_scheduler import changes, erasure, liveness, notices, retention, settle, sweep
from smallhours_scheduler import settings as own
from smallhours_scheduler.api import SchedulerHandlers
from smallhours_scheduler.disabling import Disabling
from smallhours_scheduler.handoff import Handoffs
from smallhours_scheduler.neighbours import Neighbours
from smallhours_scheduler.withdraw import withdraw

NAME = "scheduler"
MIGRATIONS = Path(__file__).parent / "migrations"
# The loop records a sweep every few seconds.
_LOOP_SILENCE = timedelta(seconds=15)


async def build_sweep(service: Service) -> None:
    """The loops, without the API."""
    _add_loops(service, Neighbours(service), claim=True)


async def build(service: Service) -> None:
    env, db, near = service.env, service.db, Neighbours(service)
    limits = own.Limits(own.MIN_INTERVAL(env), own.MAX_ENABLED_PER_USER(env))
    secrets = {access_pb2.ROLE_RUNNER: settings.RUNNER_SECRET(env)}
    api = scheduler_pb2.DESCRIPTOR.services_by_name["SchedulerService"]
    audit = audit_pb2.DESCRIPTOR.services_by_name["AuditService"]
    service.serve(
        settings.SCHEDULER_ADDR(env),
        Callers(AskGrants(near.grants_channel), secrets),
        {
            api: SchedulerHandlers(db, near, limits),
            audit: AuditHandlers(db, audit_pb2.ListAuditEntriesResponse),
        },
    )
    _add_loops(service, near, claim=own.SWEEP(env))


def _add_loops(service: Service, near: Neighbours, *, claim: bool) -> None:
    db = service.db
    handoffs = Handoffs(db, near)
    settler = settle.Settler(db, near, handoffs)
    settling = service.repeat("settle", settler.step, settle.POLL, topic=settle.TOPIC)

    def on_claim(claimed: int) -> None:
        settler.expect(claimed)
        settling.wake()

    if claim:
        sweeper = sweep.Sweep(db, handoffs, on_claim, _LOOP_SILENCE)
        service.repeat("sweep", sweeper.step, sweep.POLL, topic=changes.DUE_TOPIC)
        service.on_drain(sweeper.drain)
    service.repeat("withdraw", partial(withdraw, db, near), 1, topic=changes.WITHDRAW_TOPIC)
    service.repeat("notices", partial(notices.post, db, near), 2, topic=notices.TOPIC)
    service.repeat("disabling", Disabling(near).step, 2)
    service.repeat("erasure", partial(erasure.carry_on, db, near), 2)
    service.repeat("erasure-records", partial(erasure.expire, db), retention.EVERY)
    if age := own.FIRING_RETENTION(service.env):
        service.repeat("retention", retention.Retention(db, age).step, retention.EVERY)
    if settings.METRICS_ADDR(service.env):
        service.repeat("metrics", partial(liveness.export_metrics, db), 5)


async def sweep_once(env: settings.Env) -> int:
    """Runs each loop's step until it has nothing to do. Gives how many handoffs failed."""
    expect_within = 2 * own.SWEEP_PERIOD(env) + _LOOP_SILENCE
    # Refused before the database is touched.
    settings.WORKER_SHARED_SECRET(env)
    async with lifecycle.running(NAME, env, MIGRATIONS) as service:
        db, near = service.db, Neighbours(service)
        # A sweep that can start nothing must not move clocks, nor pass for a live one.
        await near.require_welcome()
        handoffs = Handoffs(db, near)
        settler = settle.Settler(db, near, handoffs)
        sweeper = sweep.Sweep(db, handoffs, settler.expect, expect_within)
        try:
            while not await sweeper.step():
                pass
        finally:
            await sweeper.drain()
        while await withdraw(db, near) == 0:
            pass
        while await settler.next_batch():
            pass
        while await notices.post(db, near) == 0:
            pass
        return handoffs.failures
