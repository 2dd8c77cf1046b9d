"""Which faults a seed brings, and when. Each records the span for which it was really in force."""

import asyncio
import collections
import random
import signal
import time
from dataclasses import dataclass

from tests.chaos.fleet import LEASE, NODES, service_of
from tests.harness import until

DATABASE = "postgres"
_PAST_THE_LEASE = (LEASE + 2, LEASE + 4)
# The least and most seconds that each kind lasts. The last word of a link's fault names the link.
KINDS = {
    "kill": (0.2, 3),
    "freeze": _PAST_THE_LEASE,
    "crash": (0.2, 3),
    "cut callers": (1, 6),
    "cut database": (1, 3),
    "isolate": _PAST_THE_LEASE,
    "stall callers": (3, 12),
    "stall database": (2, 12),
    "delay callers": (2, 5),
    "delay database": (2, 5),
    "lose replies to callers": (3, 6),
    "lose replies from database": (2, 5),
    "lose commits from database": (3, 6),
}
# Every round has these, in a seeded order. The rest are drawn.
ALWAYS = [
    ("kill", "runner"),
    ("crash", DATABASE),
    ("lose commits from database", "runner"),
    ("lose replies to callers", "runner"),
    ("kill", "scheduler"),
    ("freeze", "runner"),
    ("lose commits from database", "scheduler"),
    ("freeze", "scheduler"),
    ("kill", "grants"),
    ("lose replies from database", "runner"),
    ("crash", DATABASE),
]
# Faults come in bursts, with a lull after each in which nothing has an excuse to be missed.
_BURST, _LULL = 16, 24


@dataclass
class Fault:
    kind: str
    target: str
    at: float
    seconds: float
    # Unix times. A kill or a freeze has ended once its process is healthy again.
    began: float = 0
    ended: float = 0

    def __str__(self):
        return f"{self.at:5.1f} s  {self.target}: {self.kind}, {self.seconds:.1f} s"


def plan(seed, count, seconds):
    draw = random.Random(f"{seed} faults")
    wanted = ALWAYS[:count]
    while len(wanted) < count:
        kind = draw.choice(list(KINDS))
        wanted.append((kind, DATABASE if kind == "crash" else service_of(draw.choice(NODES))))
    draw.shuffle(wanted)
    bursts = range(2, seconds - 5, _BURST + _LULL)
    faults = []
    for number, (kind, service) in enumerate(wanted):
        start = bursts[number % len(bursts)]
        at = draw.uniform(start, min(start + _BURST, seconds - 5))
        target = service if kind == "crash" else f"{service}-{draw.choice((1, 2))}"
        faults.append(Fault(kind, target, at, draw.uniform(*KINDS[kind])))
    return sorted(faults, key=lambda fault: fault.at)


async def inflict(fleet, workload, faults, start, say):
    """Faults overlap freely, but two of one link or one process take turns."""
    turns = collections.defaultdict(asyncio.Lock)

    async def in_turn(fault):
        await asyncio.sleep(start + fault.at - time.time())
        async with turns[fault.target, _part(fault.kind)]:
            if fault.kind in ("kill", "freeze") and service_of(fault.target) == "runner":
                await workload.next_call_from(fault.target)  # when it has most to lose
            say(fault)
            fault.began = time.time()
            await _inflict(fleet, fault)
            fault.ended = time.time()

    async with asyncio.TaskGroup() as group:
        for fault in faults:
            group.create_task(in_turn(fault))


def _part(kind):
    last = kind.split()[-1]
    return "database" if kind == "isolate" else last if " " in kind else "process"


async def _inflict(fleet, fault):
    if fault.kind == "crash":
        await fleet.crash_database()
        await asyncio.sleep(fault.seconds)
        await fleet.start_database()
        return
    node = fleet.nodes[fault.target]
    if fault.kind == "kill":
        await node.replica.stop()
        await asyncio.sleep(fault.seconds)
        await node.start()
    elif fault.kind == "freeze":
        node.replica.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(fault.seconds)
        node.replica.process.send_signal(signal.SIGCONT)
        await until(node.replica.is_healthy)
    else:
        with _spoiled(node.links[_part(fault.kind)], fault.kind):
            await asyncio.sleep(fault.seconds)


def _spoiled(link, kind):
    match kind.split():
        case ["cut", _] | ["isolate"]:
            return link.cut()
        case ["stall", _]:
            return link.stalled()
        case ["delay", _]:
            return link.delayed(0.1)
        case ["lose", "commits", *_]:
            return link.losing(0.4, containing=b"COMMIT\0")
    return link.losing(0.15)
