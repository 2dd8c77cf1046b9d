"""Queries read about as many rows as they return, whatever the statistics say."""

from datetime import timedelta

import pytest

from smallhours.service import lifecycle
from smallhours.service.ids import new_id
from smallhours_scheduler import app, firings, schedules
from smallhours_scheduler.stored import ACTIVE, EPOCH, PAUSED, Stored
from tests.harness import databases

SOME = [f"{n:08}" for n in range(100, 110)]
KEYS = [(id, "run") for id in SOME]
EVERYONE = dict.fromkeys(("user_id", "agent_id", "channel_id", "labels", "before"), "")
QUERIES = {
    "claim": lambda conn: schedules.lock_due(conn, 10),
    "next wake": schedules.seconds_until_due,
    "lock": lambda conn: schedules.lock(conn, SOME),
    "a large user's page": lambda conn: page(conn, user_id="large"),
    "a small user's page": lambda conn: page(conn, user_id="small", state=ACTIVE),
    "everyone's page": lambda conn: page(conn, before="00002000"),
    "paused page": lambda conn: page(conn, state=PAUSED),
    "a rare agent's page": lambda conn: page(conn, agent_id="rare"),
    "a rare label's page": lambda conn: page(conn, labels='{"team": "rare"}'),
    "common agent, rare label": lambda conn: page(conn, agent_id="a", labels='{"team": "rare"}'),
    "a common agent's page": lambda conn: page(conn, agent_id="a", before="00002000"),
    "a common agent's paused page": lambda conn: page(conn, agent_id="a", state=PAUSED),
    "relabel": lambda conn: conn.execute(
        """UPDATE scheduler.schedules SET labels = jsonb_build_object('n', random()::text)
           WHERE id = '00000100'"""
    ),
    "urgent": lambda conn: firings.urgent(conn, 10),
    "slots": lambda conn: schedules.count_active(conn, ["small"]),
    "open firings": lambda conn: firings.open_after(conn, ("", EPOCH), 10),
    "lock firings": lambda conn: firings.lock_open(conn, SOME),
    "lease again": lambda conn: firings.lease_again(conn, KEYS),
    "mark running": lambda conn: firings.mark_running(conn, KEYS),
    "backlog": lambda conn: firings.backlog(conn, 10),
    "withdrawals": lambda conn: firings.to_withdraw(conn, 10),
    "page of firings": lambda conn: firings.page(conn, "0", "", 10),
    "retention": lambda conn: firings.expire(conn, timedelta(days=1), EPOCH, 10),
}


def page(conn, state=0, **filters):
    return schedules.page(conn, state=state, limit=10, **EVERYONE | filters)


async def fill(conn):
    rows = [Stored(f"{n:08}", "large", agent_id="a", next_run_time=EPOCH) for n in range(1, 5000)]
    oldest = Stored("00000000", "small", agent_id="rare", labels='{"team": "rare"}')
    await schedules.insert(conn, [oldest, *rows, Stored(new_id(), "other")])
    await conn.execute(
        """INSERT INTO scheduler.firings (schedule_id, id, user_id, due_time, lease_time)
           SELECT id, 'run', user_id, now(), now() FROM scheduler.schedules;
           INSERT INTO scheduler.firings (schedule_id, id, user_id, due_time, outcome, end_time)
           SELECT '0', n::text, '', now(), 3, now() - n * interval '1 day'
           FROM generate_series(1, 5000) n"""
    )


@pytest.mark.parametrize("analysed", ["never", "empty", "full"])
async def test_no_query_reads_a_whole_table(cluster, analysed, monkeypatch):
    monkeypatch.setattr(schedules, "_COMMON", 100)
    async with (
        lifecycle.running(app.NAME, cluster.env, app.MIGRATIONS) as service,
        service.db.transaction() as conn,
    ):
        if analysed == "empty":
            await conn.execute("ANALYZE")
        # From its sixth run on, PostgreSQL may keep a statement's plan.
        for query in [*QUERIES.values()] * 7:
            await query(conn)
        await fill(conn)
        if analysed == "full":
            await conn.execute("ANALYZE")
        read = {}
        for name, query in [*QUERIES.items()] * 7:
            before = await databases.rows_read(conn, "scheduler")
            await query(conn)
            read[name] = max(
                read.get(name, 0), await databases.rows_read(conn, "scheduler") - before
            )
    assert read["claim"] >= 10
    assert {name: rows for name, rows in read.items() if rows > 500} == {}
