"""JSON logs, counters, and traces when OTEL_EXPORTER_OTLP_ENDPOINT is set."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager

import prometheus_client
import structlog
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from smallhours import settings

OTLP_ENDPOINT = settings.Setting(
    "OTEL_EXPORTER_OTLP_ENDPOINT", str, "", "Where to send traces, over OTLP/gRPC."
)

_propagator = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None
_no_span = contextlib.nullcontext()


def configure(service: str, env: settings.Env) -> None:
    level = logging.getLevelNamesMapping().get(settings.LOG_LEVEL(env))
    if level is None:
        raise settings.SettingError("SMALLHOURS_LOG_LEVEL must be debug, info, warning or error.")
    processors: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        lambda _logger, _method, event: {"service": service, **event},
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        # Plain tracebacks: the structured kind would log local variables, secrets among them.
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*processors, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries log URLs and headers below WARNING, so they never follow the setting down.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=processors)
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.captureWarnings(True)
    # gRPC's core writes plain text, such as a line for each stray connection to a TLS port.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    if endpoint := OTLP_ENDPOINT(env):
        _export_traces(service, endpoint)


def _export_traces(service: str, endpoint: str) -> None:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    global _tracer
    provider = TracerProvider(resource=Resource.create({"service.name": f"smallhours-{service}"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint=endpoint)))
    _tracer = provider.get_tracer("smallhours")


def counter(name: str, text: str, label: str, values: Iterable[str]) -> prometheus_client.Counter:
    """Its series start at 0, since `increase` does not see the event that creates one."""
    made = prometheus_client.Counter(name, text, [label])
    for value in values:
        made.labels(value)
    return made


def span(name: str, parent: str = "", **attributes: str | int) -> AbstractContextManager[object]:
    """A span under `parent`, a W3C traceparent, or else under the current one."""
    if not _tracer:
        return _no_span
    context = _propagator.extract({"traceparent": parent}) if parent else None
    # An exception's text may quote a user's words.
    return _tracer.start_as_current_span(
        name, context, attributes=attributes, record_exception=False, set_status_on_exception=False
    )


def traceparent() -> str:
    """The current span as a W3C traceparent; empty when tracing is off."""
    carrier: dict[str, str] = {}
    if _tracer:
        _propagator.inject(carrier)
    return carrier.get("traceparent", "")
