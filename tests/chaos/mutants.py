"""Safeguards that a round can do without, to show that the checker notices.

Each is removed from outside the product: in a copy of its source, or in the round's own database.
"""

import importlib.resources
import os
import shutil
from dataclasses import dataclass


@dataclass(frozen=True)
class Mutant:
    caught_by: str
    file: str = ""
    old: str = ""
    new: str = ""
    sql: str = ""


MUTANTS = {
    # With no row left of a dead runner's run, the scheduler hands it off again.
    "rerun-interrupted": Mutant(
        "started_once",
        sql="""CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS
                   'BEGIN DELETE FROM runner.runs WHERE id = NEW.id; RETURN NULL; END';
               CREATE TRIGGER forget AFTER UPDATE ON runner.runs FOR EACH ROW
                   WHEN (NEW.state = 7 AND NEW.schedule_id IS NOT NULL)
                   EXECUTE FUNCTION forget()""",
    ),
    "no-record-of-missed": Mutant(
        "accounted_for",
        "smallhours_scheduler/sweep.py",
        "await firings.record_missed(conn, self.gaps)",
        "pass",
    ),
    "no-grace": Mutant(
        "none_missed_while_up",
        "smallhours_scheduler/clock.py",
        "if now > start_by:",
        "if now > latest + timedelta(seconds=0.5):",
    ),
    "commit-without-lease": Mutant(
        "messages_once",
        "smallhours_runner/runs/leases.py",
        'return updated == f"UPDATE {len(batch)}"',
        "return True",
    ),
    "charge-without-balance": Mutant(
        "ledgers_equal_balances",
        "smallhours_runner/credits/ledger.py",
        "purchased_micros + $4 WHERE",
        "purchased_micros + $4 WHERE $3::int8 + $4::int8 > 0 AND",
    ),
    "any-pool": Mutant(
        "no_subscription_unattended",
        "smallhours_runner/credits/holds.py",
        "job.purchased_credits_only",
        "False",
    ),
    "keep-dead-holds": Mutant(
        "no_hold_left",
        "smallhours_runner/runs/queue.py",
        "await holds.release_runs(conn, run_ids)",
        "pass",
    ),
}


def patched_source(folder, mutants):
    """The settings that make services run a copy of the source with these edits."""
    for mutant in mutants:
        if mutant.file:
            package = mutant.file.partition("/")[0]
            if not (folder / package).exists():
                shutil.copytree(importlib.resources.files(package), folder / package)
            source = (folder / mutant.file).read_text()
            assert mutant.old in source, f"{mutant.file} no longer has {mutant.old!r}"
            (folder / mutant.file).write_text(source.replace(mutant.old, mutant.new))
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join([str(folder), *inherited])}
