import asyncio
import os

import grpc
import pytest
import structlog.testing
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from smallhours import errors
from smallhours.service.ids import new_id
from smallhours.type.v1.access_pb2 import ROLE_ADMIN, ROLE_SCHEDULER
from tests.security.generate import paths, spoil
from tests.security.world import define_agent, fill, mint, populate
from tests.service.firing import assert_a_schedule_fires

# For a longer search: FUZZ_EFFORT=40 FUZZ_SEED=7 pytest --timeout=0 on this file.
EFFORT, SEED = int(os.environ.get("FUZZ_EFFORT", 4)), int(os.environ.get("FUZZ_SEED", 0))
FAULTS = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAVAILABLE)


def generated(rpc, world, own_url):
    """Requests are drawn first and sent afterwards: they change state, so none can be replayed."""
    fields, values, drawn = list(paths(rpc.method.input_type)), world.values | world.ids, []
    known_text = [*world.ids.values(), "analyst", "reminder", "write_file"]

    @seed(SEED)
    @settings(
        max_examples=EFFORT * (len(fields) + 1),
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def draw_one(data):
        request = fill(rpc.request(), values)
        for path in data.draw(st.lists(st.sampled_from(fields), min_size=1, max_size=2)):
            spoil(data.draw, request, path, known_text, own_url)
        drawn.append(request)

    if fields:
        draw_one()
    return [*drawn, fill(rpc.request(), values)]


def callers_of(rpc, cluster, world):
    if ROLE_SCHEDULER in rpc.access.roles:
        secret = "SMALLHOURS_MINT_SECRET" if rpc.service == "grants" else "WORKER_SHARED_SECRET"
        return [cluster.api("", cluster.env[secret])]
    others = [world.callers[role] for role in rpc.access.roles if role != ROLE_ADMIN]
    return [world.callers[ROLE_ADMIN], *others, cluster.api("")]


# The services draw jitter from `random` while Hypothesis is at work in another thread.
@pytest.mark.filterwarnings("ignore::hypothesis.errors.HypothesisWarning")
async def test_no_request_causes_a_fault_then_or_later(cluster, model, outside, rpcs):
    await define_agent(cluster, outside)
    world = await populate(cluster, model, outside, "user-1")
    faults, never_succeeded = {}, {str(rpc) for rpc in rpcs}

    with structlog.testing.capture_logs() as logged:
        for rpc in rpcs:
            callers = callers_of(rpc, cluster, world)
            requests = await asyncio.to_thread(generated, rpc, world, outside.url)
            for left, request in zip(range(len(requests))[::-1], requests, strict=True):
                for handoff in getattr(request, "handoffs", ()):
                    handoff.grant = handoff.grant or await mint(
                        cluster, "user-1", new_id(), new_id()
                    )
                reply = await rpc.attempt(callers[left % len(callers)], request, 0.2)
                if not isinstance(reply, errors.Error):
                    never_succeeded.discard(str(rpc))
                elif reply.code in FAULTS:
                    faults.setdefault(str(rpc), f"{reply.code.name} {request!a:.400}")
        await assert_a_schedule_fires(cluster.api("user-2"))

    for line in logged:
        if line["log_level"] == "error":
            faults[f"{line.get('method') or line['event']}: {line.get('exc_info')!r:.200}"] = ""
    assert not faults, "\n".join(f"{name} {fault}" for name, fault in faults.items())
    assert never_succeeded == set()
    assert all([await replica.is_healthy() for replica in cluster.replicas])
