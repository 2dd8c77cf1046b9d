from prometheus_client import Counter, Gauge, Histogram

from smallhours.scheduler.v1.schedule_pb2 import FiringOutcome
from smallhours.service import telemetry
from smallhours_scheduler import fatigue

OUTCOMES = {
    number: name.removeprefix("FIRING_OUTCOME_").lower()
    for name, number in FiringOutcome.items()
    if number > FiringOutcome.FIRING_OUTCOME_RUNNING
}

LATENESS = Histogram(
    "smallhours_firing_lateness_seconds",
    "From a firing's due time to the start of its run",
    buckets=(0.01, 0.05, 0.25, 1, 5, 15, 60, 120, 300, 900, 3600),
)
FIRINGS = telemetry.counter(
    "smallhours_firings", "Occurrences, by what became of them", "outcome", OUTCOMES.values()
)
SWITCHED_OFF = telemetry.counter(
    "smallhours_schedules_disabled",
    "Schedules that were disabled",
    "reason",
    ("FATIGUE", *fatigue.FATAL),
)
HANDOFF_FAILURES = Counter("smallhours_handoff_failures", "Handoffs that will be tried again")
BACKLOG = Gauge("smallhours_handoff_backlog", "Firings that the runner has not acknowledged")
OLDEST_HANDOFF = Gauge(
    "smallhours_oldest_handoff_seconds", "How long ago the oldest of the backlog was due"
)
HOLDS = Gauge("smallhours_firing_holds", "Holds that administrators have put on firing")
LAST_SWEEP = Gauge("smallhours_last_sweep_timestamp_seconds", "When any replica last swept")
SWEEPER_ALIVE = Gauge("smallhours_sweeper_alive", "1 while sweeps run as often as expected")
