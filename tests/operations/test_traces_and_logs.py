import asyncio
import json

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.harness import until
from tests.harness.model import refuse, say, stall
from tests.runner import agent_setup
from tests.scheduler import steps
from tests.service.test_tls import gets_through, issue

QUEUED = "SELECT id::text FROM runner.runs WHERE state = 1"


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = {}

    async def Export(self, request, context):
        for batch in request.resource_spans:
            service = attributes(batch.resource)["service.name"].removeprefix("smallhours-")
            for scope in batch.scope_spans:
                self.spans |= {
                    span.span_id: (f"{service} {span.name}", span) for span in scope.spans
                }
        return trace_service_pb2.ExportTraceServiceResponse()

    def trace_of(self, run_id):
        """Each span of the run's trace, with its parent."""
        spans = self.spans.values()
        ids = {span.trace_id for _, span in spans if attributes(span).get("run_id") == run_id}
        return {
            name: self.spans.get(span.parent_span_id, [None])[0]
            for name, span in spans
            if span.trace_id in ids
        }


def attributes(owner):
    return {each.key: each.value.string_value for each in owner.attributes}


@pytest.fixture
async def collector(cluster):
    collector, server = Collector(), grpc.aio.server()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    cluster.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
    cluster.env["OTEL_BSP_SCHEDULE_DELAY"] = "100"
    yield collector
    await server.stop(None)


async def test_one_trace_runs_from_claim_to_message_also_through_the_queue(
    model, collector, cluster
):
    await cluster.spawn(SMALLHOURS_MAX_RUNS="1")
    api = cluster.api()
    await agent_setup.define(api)
    direct, queued = [await agent_setup.book(api, prompt="Private words") for _ in range(2)]
    model.script(first := stall("Private reply"), say("Two."))
    await steps.make_due(cluster, direct)
    await until(lambda: model.requests)
    await steps.make_due(cluster, queued)
    await until(lambda: cluster.sql.fetchval(QUEUED))
    first.then.set()
    expected = {
        "scheduler claim": None,
        "scheduler handoff": "scheduler claim",
        "grants MintGrants": "scheduler handoff",
        "runner HandOff": "scheduler handoff",
        "runner run": "runner HandOff",
        "runner commit": "runner HandOff",
    }
    for schedule in (direct, queued):
        [firing] = await steps.settled(api, schedule)
        await until(lambda id=firing.id: expected.items() <= collector.trace_of(id).items(), 20)
    runs = [span for name, span in collector.spans.values() if name == "runner run"]
    assert {attributes(span)["schedule_id"] for span in runs} == {direct.id, queued.id}
    assert len({span.trace_id for span in runs}) == len(runs) == 2
    assert "Private" not in str(collector.spans)


async def test_every_log_line_is_json_and_each_ending_names_its_run_and_schedule(
    model, cluster, tmp_path
):
    cluster.env |= issue(tmp_path / "ours") | {
        "SMALLHOURS_TLS_CLIENT_AUTH": "on",
        "SMALLHOURS_LOG_LEVEL": "debug",
        "SMALLHOURS_RUN_LEASE": "3s",
    }
    await cluster.spawn()
    api = cluster.api()
    await agent_setup.define(api)
    schedule = await agent_setup.book(api)
    model.script(say("Done."), refuse(401), stall())
    runs = [await steps.fire(cluster, api, schedule) for _ in range(2)]
    runs.append((await api.TriggerSchedule(id=schedule.id)).firing)
    await until(lambda: len(model.requests) == 3)
    await cluster.stop("runner")
    await cluster.spawn("runner")
    await steps.settled(api, schedule, 3)

    # What gRPC's core has to say: a caller without TLS, and one with the wrong authority.
    for settings in ({}, issue(tmp_path / "theirs")):
        assert not await gets_through(cluster, settings)
    for replica in cluster.replicas:
        replica.process.terminate()
    assert await asyncio.gather(*(r.process.wait() for r in cluster.replicas)) == [0, 0, 0]

    text = [line for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()]
    assert [line for line in text if not line.startswith("{")] == []
    lines = [json.loads(line) for line in text]
    assert all({"service", "event", "level", "time"} <= line.keys() for line in lines)
    endings = {
        line["run_id"]: (line["schedule_id"], line["state"])
        for line in lines
        if line["event"] == "run ended"
    }
    states = "succeeded", "failed", "interrupted"
    assert endings == {run.id: (schedule.id, end) for run, end in zip(runs, states, strict=True)}
