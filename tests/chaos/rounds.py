"""One round: start everything, book, break things, let it come to rest, and gather the evidence."""

import asyncio
import contextlib
import time
from typing import NamedTuple

from tests.chaos import evidence, faults, fleet, mutants
from tests.chaos.workload import Workload
from tests.harness import until
from tests.harness.model import Model

_PATIENCE = 45


class Size(NamedTuple):
    users: int
    seconds: int
    faults: int


FULL = Size(users=40, seconds=100, faults=24)
SHORT = Size(users=10, seconds=14, faults=5)


class Round(NamedTuple):
    evidence: evidence.Evidence
    lost_replies: int
    # From the later of the last fault's end and the last due time, until nothing is owed.
    seconds_to_rest: float


async def play(folder, seed, size, without=(), planned=None, say=lambda line: None):
    removed = [mutants.MUTANTS[name] for name in without]
    workload = Workload(seed, size.users, size.seconds)
    planned = planned or faults.plan(seed, size.faults, size.seconds)
    env = mutants.patched_source(folder / "source", removed)
    async with Model() as model, fleet.running(folder, seed, env | model.env) as live:
        model.respond = workload.respond
        for statement in filter(None, (mutant.sql for mutant in removed)):
            await live.cluster.sql.execute(statement)
        await workload.prepare(live.cluster)
        start = time.time()
        async with asyncio.timeout(size.seconds + 120), asyncio.TaskGroup() as group:
            group.create_task(workload.run(start))
            group.create_task(faults.inflict(live, workload, planned, start, say))
            group.create_task(asyncio.sleep(size.seconds + 1))
        calm = time.time()
        # If it never comes to rest, the checks say what is still open.
        with contextlib.suppress(AssertionError):
            await until(lambda: evidence.is_at_rest(live.database_url), _PATIENCE)
        rested = time.time() - calm
        lost = sum(link.lost_replies for n in live.nodes.values() for link in n.links.values())
        return Round(await evidence.gather(live.database_url, workload, planned), lost, rested)
