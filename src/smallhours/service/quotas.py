"""Limits per caller, on each replica: calls a second, and open streams."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from smallhours import settings
from smallhours.errors import ResourceExhausted
from smallhours.type.v1 import access_pb2
from smallhours.type.v1.access_pb2 import Principal

BURST_SECONDS = 5.0
_TRUSTED = (access_pb2.ROLE_ADMIN, access_pb2.ROLE_SERVICE)


class Quotas:
    def __init__(self, env: settings.Env) -> None:
        self._user_rate = settings.USER_RATE(env)
        self._service_rate = settings.SERVICE_RATE(env)
        self._max_streams = settings.MAX_STREAMS(env)
        # When each caller's allowance will be whole again.
        self._repaid_at: dict[tuple[bool, str], float] = {}
        self._tidy_at = 0.0
        self._streams: Counter[str] = Counter()

    def count_call(self, caller: Principal) -> None:
        if caller.role == access_pb2.ROLE_SCHEDULER:
            return
        trusted = caller.role in _TRUSTED
        who = (trusted, caller.key_id if trusted else caller.user_id)
        rate, now = self._service_rate if trusted else self._user_rate, time.monotonic()
        if now > self._tidy_at:
            self._repaid_at = {key: at for key, at in self._repaid_at.items() if at > now}
            self._tidy_at = now + 60
        repaid_at = max(self._repaid_at.get(who, now), now) + 1 / rate
        if repaid_at > now + BURST_SECONDS:
            raise ResourceExhausted(
                "RATE_LIMITED", f"More than {rate:,} calls a second. Slow down and try again."
            )
        self._repaid_at[who] = repaid_at

    @contextlib.contextmanager
    def stream(self, caller: Principal) -> Iterator[None]:
        who = caller.user_id or caller.key_id
        if self._streams[who] >= self._max_streams:
            raise ResourceExhausted(
                "TOO_MANY_STREAMS", f"At most {self._max_streams:,} streams can be open at once."
            )
        self._streams[who] += 1
        try:
            yield
        finally:
            self._streams[who] -= 1
            if not self._streams[who]:
                del self._streams[who]
