"""An administrator's search for something rare reads no whole table."""

from smallhours.runner.v1.audit_pb2 import ListAuditEntriesRequest
from smallhours.runner.v1.runs_pb2 import RUN_STATE_FAILED, ListRunsRequest
from smallhours.service import audit, lifecycle
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner import app
from smallhours_runner.runs import records
from tests.harness import databases

FILL = """
    INSERT INTO runner.runs (id, state, end_time, user_id, agent_id, channel_id, time_zone, prompt)
    SELECT gen_random_uuid(), 4, now(), n, '', '', '', '' FROM generate_series(1, 5000) n;
    INSERT INTO runner.audit (action, target, role, user_id, key_id, schedule_id, run_id, details)
    SELECT 'common-' || n % 3, '', 3, n, '', '', '', '{}' FROM generate_series(1, 5000) n;
    ANALYZE runner.runs, runner.audit"""


async def test_failed_runs_and_rare_audit_entries_are_found_by_index(cluster):
    async with (
        lifecycle.running("runner", cluster.env, app.MIGRATIONS) as service,
        service.db.transaction() as conn,
    ):
        await conn.execute(FILL)

        async def rows_read(query):
            before = await databases.rows_read(conn, "runner")
            await query
            return await databases.rows_read(conn, "runner") - before

        def entries(**only):
            request = ListAuditEntriesRequest(filter=only)
            return audit._list(conn, "runner", Principal(), request.filter, Page(request, int))

        failed = ListRunsRequest(state=RUN_STATE_FAILED)
        # From its sixth run on, PostgreSQL may keep a statement's plan.
        for _ in range(7):
            assert 50 < await rows_read(entries(action="common-1")) < 500
        assert await rows_read(entries(action="rare")) < 500
        assert await rows_read(entries(unattended_only=True)) < 500
        assert await rows_read(records.listed(conn, "", failed, Page(failed, str))) < 500
