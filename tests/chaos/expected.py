"""What should have happened, from the users' records and the fault log. No scheduler code."""

import itertools
import math

from tests.chaos.faults import DATABASE
from tests.chaos.fleet import LEASE, service_of
from tests.chaos.workload import micros

# How long the services must have been up: a claim's 5-second lease, and a few polls.
IN_TIME = micros(10)


def start_by(booking, due):
    if booking.period:
        following = due + booking.period
        return following if following <= booking.end else due + micros(600)
    return due + (booking.grace or micros(3600))


def _off_spans(booking, fatigued_at, fatigued_before):
    """For each time it was off: from when to when it may have been, and surely was."""
    spans = []
    for (verb, sent, done), after in itertools.pairwise([*booking.changes, ("", *[math.inf] * 2)]):
        if verb != "Resume":
            spans.append(((sent, after[2]), (done, after[1])))
    if fatigued_at:
        spans.append(((fatigued_at, math.inf),) * 2)
    for since in fatigued_before:
        resumes = (done for verb, _, done in booking.changes if verb == "Resume" and done > since)
        spans.append(((since, min(resumes, default=math.inf)), (math.inf, math.inf)))
    return spans


def occurrences(booking, fatigued_at, fatigued_before=()):
    """Those that must have a record, those that may, and those left alone until their start-by.

    A change takes effect between its call and its answer, so one due in between may go either way.
    `fatigued_before` is from the audit log, since a later pause or resume overwrites the state.
    """
    spans = _off_spans(booking, fatigued_at, fatigued_before)
    every = booking.occurrences()
    must = {due for due in every if not any(a <= due <= b for (a, b), _ in spans)}
    may = {due for due in every if not any(a < due < b for _, (a, b) in spans)}
    alone = {
        due for due in must if not any(due < a < start_by(booking, due) for (a, _), _ in spans)
    }
    return must, may, alone


def _holds_up_others(fault):
    """Callers wait on a hung replica."""
    return fault.target == DATABASE or fault.kind.startswith(("freeze", "stall"))


def outages(faults):
    """When the platform was not up: one fault held up all, or two hit the same service."""
    spans = [(fault.began, fault.ended) for fault in faults if _holds_up_others(fault)]
    for one, other in itertools.combinations(faults, 2):
        if one.target != other.target and service_of(one.target) == service_of(other.target):
            spans.append((max(one.began, other.began), min(one.ended, other.ended)))
    return sorted((micros(a), micros(b)) for a, b in spans if a < b)


def was_up_in_time(down, due, until):
    """Whether the platform was up for IN_TIME on end, somewhere between the two times."""
    up_since = due
    for began, ended in down:
        if min(began, until) - up_since >= IN_TIME:
            return True
        up_since = max(up_since, ended)
    return until - up_since >= IN_TIME


def runner_losses(faults):
    """The spans in which a runner was dead, or kept from the database for much of its lease."""
    return [
        (micros(fault.began), micros(fault.ended))
        for fault in faults
        if service_of(fault.target) == "runner"
        and (
            fault.kind in ("kill", "freeze", "isolate")
            or (fault.kind in ("stall database", "cut database") and fault.seconds > LEASE / 3)
        )
    ]
