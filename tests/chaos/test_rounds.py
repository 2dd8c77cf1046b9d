"""A short round keeps every promise, and the checker notices when one is broken."""

import copy

import pytest

from tests.chaos import checks, expected, rounds
from tests.chaos.faults import Fault
from tests.chaos.mutants import MUTANTS
from tests.chaos.workload import AGENT, Booking, micros
from tests.harness.model import COST

SEED = 1


def _a_model_run(seen):
    return next(r for r in seen.runs if r.agent_id == AGENT and r.due and r.state == "SUCCEEDED")


def charge_twice(seen):
    run = _a_model_run(seen)
    seen.ledger.append(next(entry for entry in seen.ledger if entry.run_id == run.id))
    run.cost_micros += COST


def fail_in_an_outage(seen):
    run = _a_model_run(seen)
    run.state, run.reason = "FAILED", "PLATFORM_UNAVAILABLE"


def interrupt_with_every_runner_alive(seen):
    seen.faults, _a_model_run(seen).state = [], "INTERRUPTED"


def fire_off_the_clock(seen):
    seen.firings[0].due += 1


# For what no mutant covers.
FORGERIES = {
    charge_twice: "charged_once",
    fail_in_an_outage: "no_needless_failure",
    interrupt_with_every_runner_alive: "no_needless_failure",
    fire_off_the_clock: "accounted_for",
}


@pytest.mark.timeout(300)
async def test_a_short_round_breaks_no_promise_and_forged_evidence_is_caught(tmp_path):
    seen = (await rounds.play(tmp_path, SEED, rounds.SHORT)).evidence
    assert checks.violations(seen) == {}
    assert any(checks.judged(seen))
    for forge, check in FORGERIES.items():
        forge(forged := copy.deepcopy(seen))
        assert check in checks.violations(forged), forge.__name__


@pytest.mark.timeout(300)
async def test_the_checker_fails_for_each_safeguard_that_is_removed(tmp_path):
    # Each fault is one that some of the safeguards are there for.
    planned = [
        Fault("lose commits from database", "runner-2", at=2, seconds=8),
        Fault("kill", "runner-1", at=3, seconds=0.2),
        Fault("crash", "postgres", at=11, seconds=3),
    ]
    seen = (await rounds.play(tmp_path, SEED, rounds.SHORT, MUTANTS, planned)).evidence
    found = checks.violations(seen)
    assert [name for name, mutant in MUTANTS.items() if mutant.caught_by not in found] == []


def test_the_loss_of_one_replica_excuses_no_missed_occurrence():
    def was_up(*hit):
        down = expected.outages([Fault(kind, node, 0, 0, 5, 25) for kind, node in hit])
        return expected.was_up_in_time(down, 0, micros(30))

    assert was_up(("kill", "runner-1"), ("kill", "scheduler-1"), ("isolate", "grants-2"))
    assert not was_up(("kill", "runner-1"), ("isolate", "runner-2"))
    assert not was_up(("crash", "postgres"))


def test_fatigue_excuses_occurrences_only_until_the_owner_resumes():
    booking = Booking("user-1", "p", AGENT, period=10, first=10, end=60)
    booking.changes += [("Pause", 35, 36), ("Resume", 44, 45)]
    assert expected.occurrences(booking, None)[0] == {10, 20, 30, 50, 60}
    assert expected.occurrences(booking, None, [21])[0] == {10, 20, 50, 60}
