"""All that a round leaves behind: the tables, the users' records, the model's log, the faults."""

from dataclasses import dataclass
from types import SimpleNamespace

import asyncpg

from smallhours.runner.v1.runs_pb2 import RunState
from smallhours.scheduler.v1.schedule_pb2 import FiringOutcome


def _micros(column, name):
    return f"(extract(epoch FROM {column}) * 1e6)::int8 AS {name}"


_TABLES = {
    "schedules": f"""SELECT id, prompt, state_reason, {_micros("state_time", "since")}
                     FROM scheduler.schedules""",
    "fatigue": f"""SELECT schedule_id, {_micros("time", "since")} FROM scheduler.audit
                   WHERE action = 'schedule.disable' AND details ->> 'reason' = 'FATIGUE'""",
    "firings": f"""SELECT id, schedule_id, outcome, count, {_micros("due_time", "due")}
                   FROM scheduler.firings""",
    "runs": f"""SELECT id::text, schedule_id::text, user_id, agent_id, prompt, state, reason,
                    cost_micros, {_micros("due_time", "due")}, {_micros("start_time", "started")},
                    {_micros("end_time", "ended")} FROM runner.runs""",
    "messages": "SELECT * FROM runner.messages",
    "files": "SELECT path FROM runner.files",
    "ledger": "SELECT * FROM runner.ledger",
    "accounts": "SELECT * FROM runner.accounts",
    "holds": "SELECT * FROM runner.holds",
}
_OWED = """SELECT EXISTS (SELECT FROM scheduler.schedules WHERE state = 1)
    OR EXISTS (SELECT FROM scheduler.firings WHERE outcome <= 2)
    OR EXISTS (SELECT FROM scheduler.notices) OR EXISTS (SELECT FROM runner.runs WHERE state <= 3)
"""


@dataclass
class Evidence:
    bookings: list
    chats: dict
    credit: dict
    exchanges: list
    faults: list
    schedules: list
    fatigue: list
    firings: list
    runs: list
    messages: list
    files: list
    ledger: list
    accounts: list
    holds: list


async def is_at_rest(url):
    conn = await asyncpg.connect(url)
    try:
        return not await conn.fetchval(_OWED)
    finally:
        await conn.close()


async def gather(url, workload, faults):
    conn = await asyncpg.connect(url)
    try:
        async with conn.transaction(isolation="repeatable_read"):
            tables = {
                name: [SimpleNamespace(**row) for row in await conn.fetch(query)]
                for name, query in _TABLES.items()
            }
    finally:
        await conn.close()
    for run in tables["runs"]:
        run.state = RunState.Name(run.state).removeprefix("RUN_STATE_")
    for firing in tables["firings"]:
        firing.outcome = FiringOutcome.Name(firing.outcome).removeprefix("FIRING_OUTCOME_")
    known = (workload.bookings, workload.chats, workload.credit, workload.exchanges)
    return Evidence(*known, faults, **tables)
