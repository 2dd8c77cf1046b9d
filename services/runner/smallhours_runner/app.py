"""Puts the runner together."""

import functools
from pathlib import Path

from smallhours import settings as shared
from smallhours.runner.v1 import (
    agents_pb2,
    audit_pb2,
    channels_pb2,
    credits_pb2,
    feed_pb2,
    handoff_pb2,
    runs_pb2,
)
from smallhours.service.audit import AuditHandlers
from smallhours.service.callers import Callers
from smallhours.service.cipher import Cipher
from smallhours.service.lifecycle import Service
from smallhours.type.v1.access_pb2 import ROLE_SCHEDULER
from smallhours_runner import reseal, settings
from smallhours_runner.agents import upkeep as agent_upkeep
from smallhours_runner.agents.service import AgentHandlers
from smallhours_runner.agents.watch import retention as snapshots
from smallhours_runner.channels.retention import MessageRetention
from smallhours_runner.channels.service import ChannelHandlers
from smallhours_runner.credits.service import CreditHandlers
from smallhours_runner.feed.service import FeedHandlers, start_feed
from smallhours_runner.handoff import HandoffHandlers
from smallhours_runner.runs import queue
from smallhours_runner.runs.admission import Admission
from smallhours_runner.runs.authority import Authority
from smallhours_runner.runs.dispatch import Dispatcher
from smallhours_runner.runs.rescue import Rescuer
from smallhours_runner.runs.retention import Retention
from smallhours_runner.runs.service import RunHandlers
from smallhours_runner.runs.worker import Worker
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import net

MIGRATIONS = Path(__file__).parent / "migrations"


async def build(service: Service) -> None:
    env, db = service.env, service.db
    worker_secret = shared.WORKER_SHARED_SECRET(env)
    runtime = await _runtime(service)
    agent_upkeep.start(service, runtime)
    authority = Authority(runtime)
    worker = Worker(service, runtime, authority)
    admission = _start_runs(service, worker, authority)
    start_feed(service, runtime)
    if len(settings.CONNECTOR_KEYS(env)) > 1:
        service.repeat("reseal", functools.partial(reseal.step, runtime), 600)
    if (age := settings.MESSAGE_RETENTION(env)) is not None:
        service.repeat("message retention", MessageRetention(db, age).step, 6 * 3600)
    if (age := settings.SNAPSHOT_RETENTION(env)) is not None:
        service.repeat("snapshot retention", functools.partial(snapshots.step, db, age), 6 * 3600)
    apis = {
        runs_pb2: RunHandlers(runtime, worker.precedence),
        handoff_pb2: HandoffHandlers(runtime, admission),
        agents_pb2: AgentHandlers(runtime),
        channels_pb2: ChannelHandlers(runtime, authority.may_write_files),
        credits_pb2: CreditHandlers(runtime),
        feed_pb2: FeedHandlers(runtime),
        audit_pb2: AuditHandlers(db, audit_pb2.ListAuditEntriesResponse),
    }
    service.serve(
        shared.RUNNER_ADDR(env),
        Callers(authority.resolve, {ROLE_SCHEDULER: worker_secret}),
        {
            api: handlers
            for contract, handlers in apis.items()
            for api in contract.DESCRIPTOR.services_by_name.values()
        },
    )


async def _runtime(service: Service) -> Runtime:
    env = service.env
    shared.RUNNER_SECRET(env)  # so that a missing one stops the start, and not the first booking
    try:
        allowed = net.parse_allow(settings.FETCH_ALLOW(env))
    except ValueError as error:
        raise shared.SettingError(str(error)) from None
    return Runtime(
        env=env,
        db=service.db,
        cipher=Cipher(settings.CONNECTOR_KEYS(env)),
        guarded_http=await service.resources.enter_async_context(net.open_session(allowed)),
        scheduler=service.dial(shared.SCHEDULER_ADDR(env)),
        grants=service.dial(shared.GRANTS_ADDR(env)),
    )


def _start_runs(service: Service, worker: Worker, authority: Authority) -> Admission:
    dispatcher, rescuer = Dispatcher(worker), Rescuer(worker)
    dispatch = service.repeat("dispatch", dispatcher.step, 1, topic=queue.QUEUE)
    worker.on_release = lambda: dispatch.wake() if dispatcher.backlog else None
    service.repeat("rescue", rescuer.step, 1)
    service.repeat("run retention", Retention(service.db, service.env).step, 3600)
    if shared.METRICS_ADDR(service.env):
        service.repeat("metrics", functools.partial(queue.export_metrics, service.db), 5)
    return Admission(worker, authority, rescuer)
