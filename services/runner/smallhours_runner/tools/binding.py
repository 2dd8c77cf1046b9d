"""Which of an agent's tools one run may use, and why not. These are pure rules."""

from collections.abc import Mapping
from dataclasses import replace

from smallhours.booking import NOT_AVAILABLE
from smallhours.booking import TOOLS as BOOKING
from smallhours.runner.v1.agents_pb2 import CONNECTOR_AUTH_GRANT, CONNECTOR_AUTH_USER_TOKEN
from smallhours_runner.tools.catalogue import Entry
from smallhours_runner.tools.definitions import BOOKING_WRITES
from smallhours_runner.turn import Job

_ONE_FIRING = (
    "This run is one firing of a schedule that already exists, and it cannot book or change"
    " schedules. Do the work now. To end this schedule, call stop_schedule."
)


def objection(job: Job, name: str, entry: Entry | None) -> str:
    """Why this run cannot use the tool, in words for its model. Empty if it can."""
    if job.unattended and name in BOOKING_WRITES:
        return _ONE_FIRING
    if not entry:
        if name in BOOKING:
            return f"{NOT_AVAILABLE}: this agent was not granted {name}. Tell the user so."
        return f"This agent has no tool named {name!r}."
    if remote := entry.remote:
        if remote.auth == CONNECTOR_AUTH_USER_TOKEN and not remote.sealed_token:
            return f"The user has not connected {remote.connector_id}."
        if remote.auth == CONNECTOR_AUTH_GRANT and not job.unattended:
            return f"Only scheduled runs can reach {remote.connector_id}."
    if job.unattended and entry.by_client:
        return f"{name} is run by the user's client, and nobody is present."
    if job.unattended and entry.definition.writes and name not in job.approved_tools:
        return f"{name} was not approved for this schedule, and nobody is present to ask."
    return ""


def still_granted(name: str, then: Mapping[str, Entry], now: Mapping[str, Entry]) -> Entry | None:
    """A change during a turn can only narrow it: no tool is added, and no write becomes a read."""
    if name not in then or name not in now:
        return None
    entry = now[name]
    writes = entry.definition.writes or then[name].definition.writes
    return replace(entry, definition=replace(entry.definition, writes=writes))


def must_ask(job: Job, entry: Entry) -> bool:
    return entry.definition.writes and not job.unattended and not job.auto_approve
