"""Times Smallhours and its peers in turns, on one private PostgreSQL with fsync on.

Each figure is the median of --runs. It needs Linux, and a machine that is doing nothing else.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import structlog
import uvloop

from benchmarks import agents, bench, calls, herd, others, report, watch
from smallhours.stack import postgres


def groups(url):
    """By group, what is measured in each run. Ours and the peer's alternate."""

    def peer(name, *args, count=10_000):
        return lambda: bench.peer(f"peer_{name}.py", "--dsn", url, "-n", count, *args)

    slower = {name: peer(name, "--quick") for name in ("apscheduler", "procrastinate", "dbos")}
    if shutil.which("temporal"):
        slower["temporal"] = peer("temporal", "--quick", count=1000)
    return {
        "herd": {"herd": lambda: herd.smallhours(url), "pgqueuer": peer("pgqueuer", "--quick")},
        "slower-peers": slower,
        "scale": {"scale": lambda: herd.among_a_million(url)},
        "one-owner": {"one-owner": lambda: herd.one_owner(url)},
        "agents": {
            "agents": lambda: agents.smallhours(url),
            "two-runners": lambda: agents.smallhours(url, runners=2),
            "bare": lambda: agents.peer(url, "bare"),
            "dbos-stream": lambda: agents.peer(url, "dbos-stream", count=100),
        },
        "waiting": {"waiting": lambda: agents.waiting(url)},
        "calls": {
            "alone": lambda: herd.alone(url),
            "creating": lambda: calls.creating(url),
            "dbos-calls": peer("dbos", "--no-herd", count=3000),
        },
        "reads": {
            "reads-small": lambda: calls.reading(url, 1000),
            "reads-large": lambda: calls.reading(url, 1_000_000),
        },
        "others": {"others": lambda: others.smallhours(url)},
        "watch": {"watch": lambda: watch.smallhours(url)},
        "busy": {"busy": lambda: herd.while_busy(url)},
    }


async def measure(url, chosen, runs):
    samples = defaultdict(lambda: defaultdict(list))
    for group in chosen:
        # One run places the slow herds, and each figure of `others` is already a median.
        for run in range(1 if group in ("slower-peers", "others") else runs):
            for name, benchmark in groups(url)[group].items():
                bench.log(f"{name}, run {run + 1}")
                result = await benchmark()
                bench.log(json.dumps(result))
                if result.get("lost") or result.get("duplicates"):
                    raise SystemExit(f"{name} lost or doubled a firing: {result}")
                for key, value in result.items():
                    if isinstance(value, int | float):
                        samples[name][key].append(value)
    return samples


def main():
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups(""), default=list(groups("")))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--json", type=Path, help="write every sample here")
    parser.add_argument("--plot", type=Path, help="write the herd's chart here, as SVG")
    args = parser.parse_args()
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    with tempfile.TemporaryDirectory() as folder:
        url = postgres.start(Path(folder), settings={"track_commit_timestamp": "on"})
        try:
            samples = uvloop.run(measure(url, args.only, args.runs))
        finally:
            postgres.stop(Path(folder), immediate=True)
    medians = {
        name: {key: statistics.median(values) for key, values in figures.items()}
        for name, figures in samples.items()
    }
    if "others" in medians:
        print(others.table(medians.pop("others")))
    print(report.table(medians))
    if args.json:
        args.json.write_text(json.dumps(samples, indent=1))
    if args.plot:
        args.plot.write_text(report.chart(medians))


if __name__ == "__main__":
    main()
