from smallhours.scheduler.v1 import schedule_pb2 as pb
from tests.scheduler.steps import book, in_state, settled, texts


async def test_a_one_shot_fires_posts_and_finishes(cluster, api):
    schedule = await book(api, "in:50ms")
    [firing] = await settled(api, schedule)
    assert (firing.outcome, firing.run_id) == (pb.FIRING_OUTCOME_SUCCEEDED, firing.id)
    assert firing.due_time == schedule.next_run_time
    assert firing.start_time.ToNanoseconds() >= firing.due_time.ToNanoseconds()
    assert await texts(cluster, api) == ["Stand-up"]
    finished = await in_state(api, schedule, pb.SCHEDULE_STATE_FINISHED)
    assert not finished.HasField("next_run_time")
