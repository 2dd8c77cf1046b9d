"""`make chaos`: plays rounds, and exits with 1 if any broke a promise."""

import argparse
import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

# gRPC's fork handlers only get in the way of starting a subprocess.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import structlog
import uvloop

from tests.chaos import checks, mutants, rounds


def _tally(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"


def _logged(folder):
    for log in folder.glob("*.log"):
        for line in log.read_text().splitlines():
            yield json.loads(line) if line.startswith("{") else {"level": "error", "event": line}


def _report(played, folder):
    seen, outcomes = played.evidence, Counter()
    for firing in seen.firings:
        outcomes[firing.outcome.lower()] += firing.count
    logged = list(_logged(folder))
    judged = sum(1 for _ in checks.judged(seen))
    print(f"  faults       {len(seen.faults)}, which lost {played.lost_replies:,} replies")
    print(f"  occurrences  {outcomes.total():,}, {judged:,} with the services up in time")
    print(f"  outcomes     {_tally(outcomes)}")
    print(f"  model calls  {len(seen.exchanges):,}")
    print(f"  log lines    {_tally(Counter(entry['level'] for entry in logged))}")
    for entry in logged:
        if entry["level"] == "error":
            print(f"    {entry['event']}:", *entry.get("exception", "").splitlines()[-1:])
    print(f"  at rest      after {played.seconds_to_rest:.1f} s")


async def _play(seed, options):
    folder = Path(tempfile.mkdtemp(prefix=f"smallhours-chaos-{seed}-"))
    print(f"Seed {seed}, in {folder}")
    size = rounds.SHORT if options.short else rounds.FULL
    played = await rounds.play(folder, seed, size, options.without, say=lambda f: print(f"  {f}"))
    _report(played, folder)
    found = checks.violations(played.evidence)
    for name, lines in found.items():
        print(f"  VIOLATED     {name}, {len(lines):,} times", *lines[:5], sep="\n    ")
    if not found:
        print("  No violation.")
    if not (found or options.keep):
        shutil.rmtree(folder)
    return not found


async def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1], help="one round each")
    parser.add_argument("--short", action="store_true", help="the round that CI plays")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a clean round too")
    parser.add_argument(
        "--without", action="append", default=[], choices=mutants.MUTANTS, help="remove a safeguard"
    )
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    # Like Ctrl-C, so that the processes of the round are stopped too.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    sys.stdout.reconfigure(line_buffering=True)
    return all([await _play(seed, options) for seed in options.seeds])


if __name__ == "__main__":
    sys.exit(0 if uvloop.run(main()) else 1)
