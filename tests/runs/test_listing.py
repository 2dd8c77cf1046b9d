from uuid import UUID

from smallhours.runner.v1.runs_pb2 import ListRunsRequest
from smallhours.service.paging import MAX_BYTES, Page
from smallhours_runner.runs import records
from tests.runner.callers import all_pages


async def test_a_page_of_large_runs_is_read_no_further_than_it_reaches(cluster, api):
    run_ids = [
        (await api.StartRun(agent_id="reminder", prompt="x" * 100_000)).run.id for _ in range(25)
    ]
    for run_id in run_ids:
        await cluster.ended(run_id)
    request = ListRunsRequest(page_size=1000)
    rows = await records.listed(cluster.sql, "user-1", request, Page(request, UUID))
    assert len(rows) <= MAX_BYTES // 200_000 + 2
    listed = await all_pages(api.ListRuns, "runs", page_size=1000)
    assert [run.id for run in listed] == sorted(run_ids, reverse=True)
