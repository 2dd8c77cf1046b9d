"""Tells the runner who is disabled, since its own secret opens nothing in the grants service.

Its place is kept in memory and moves only once the runner has answered. If this dies, the next
replica starts from the beginning, and telling twice does no harm.
"""

from smallhours.grants.v1.grants_pb2 import DisabledMark, FollowDisabledUsersRequest
from smallhours.runner.v1.handoff_pb2 import StopUsersRequest
from smallhours_scheduler.neighbours import Neighbours


class Disabling:
    def __init__(self, near: Neighbours) -> None:
        self._near = near
        self._after = DisabledMark()

    async def step(self) -> float | None:
        near, after = self._near, self._after
        request = FollowDisabledUsersRequest(after=after)
        found = await near.grants.FollowDisabledUsers(request, **near.to_grants())
        if found.user_ids:
            stop = StopUsersRequest(user_ids=found.user_ids)
            await near.runner.StopUsers(stop, **near.to_runner())
        self._after = found.resume_after
        return None if self._after == after else 0
