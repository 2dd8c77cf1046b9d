"""The Python client. Every public RPC is a method in snake case: `client.get_run(id=...)`."""

import copy
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec, Self

from smallhours import errors, settings
from smallhours.client.calls import Calls
from smallhours.client.connection import ADDRESSES, Connection, dial, pauses
from smallhours.runner.v1.runs_pb2 import Run, RunEvent
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.scheduler.v1.schedule_pb2 import Firing, Schedule

__all__ = ["Client"]

P = ParamSpec("P")
_log = logging.getLogger("smallhours")


def _api_key(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("it holds a character that no key has")
    return text


API_KEY = settings.Setting(
    "SMALLHOURS_API_KEY", _api_key, "", "The key that the client and the command line present."
)
USER = settings.Setting(
    "SMALLHOURS_USER", str, "", "The user that SMALLHOURS_API_KEY acts for, if it is no user's key."
)


def _booking(fields: Callable[P, Schedule]) -> Callable[Concatenate["Client", P], Schedule]:
    def book(client: "Client", /, *args: P.args, **values: P.kwargs) -> Schedule:
        """Books a schedule from its fields: `book(agent_id=..., prompt=..., when=...)`."""
        return client.create_schedule(schedule=fields(*args, **values)).schedule

    return book


class Client(Calls):
    """A connection to the three services, which threads may share.

    What is not given comes from `env`, by default the environment. A call has `timeout` seconds
    in all, and one that is safe to repeat is tried again for up to `retry_for` of them. A refusal
    is raised as a `smallhours.errors.Error`. A reply's warnings go to `on_warning`.
    """

    def __init__(
        self,
        api_key: str | None = None,
        *,
        user: str | None = None,
        scheduler: str | None = None,
        runner: str | None = None,
        grants: str | None = None,
        tls: bool | None = None,
        timeout: float = 60,
        retry_for: float = 20,
        on_warning: Callable[[str], object] = _log.warning,
        env: settings.Env = os.environ,
    ) -> None:
        given = {"scheduler": scheduler, "runner": runner, "grants": grants}
        env = {**env, **{ADDRESSES[name].name: value for name, value in given.items() if value}}
        if api_key is not None:
            # The environment's user goes with the environment's key.
            env = {**env, API_KEY.name: api_key, USER.name: ""}
        endpoints = {service: dial(service, env, tls) for service in ADDRESSES}
        user = USER(env) if user is None else user
        self._connection = Connection(endpoints, API_KEY(env), user, timeout, retry_for, on_warning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every call and stream, also those of the clients made from this one."""
        for endpoint in self._connection.endpoints.values():
            endpoint.channel.close()

    @property
    def user(self) -> str:
        return self._connection.user

    def as_user(self, user: str) -> Self:
        """The same key acting for `user`. With "", an admin key sees everyone."""
        return self._with(dataclasses.replace(self._connection, user=user))

    def with_key(self, api_key: str, user: str = "") -> Self:
        """Another key or a grant, on the same connections."""
        key = API_KEY({API_KEY.name: api_key})
        return self._with(dataclasses.replace(self._connection, api_key=key, user=user))

    def with_timeout(self, seconds: float) -> Self:
        return self._with(dataclasses.replace(self._connection, timeout=seconds))

    def is_ready(self, service: str) -> bool:
        """The health of "scheduler", "runner" or "grants". One that does not answer raises."""
        return self._connection.is_ready(service)

    book = _booking(Schedule)

    def next_firing(self, schedule: Schedule, timeout: float | None = None) -> Firing:
        """Waits for the firing of `schedule.next_run_time`, which may already have happened."""
        if not schedule.HasField("next_run_time"):
            raise errors.FailedPrecondition("NO_NEXT_RUN", "The schedule has no next run.")
        due = schedule.next_run_time.ToMicroseconds()
        for _ in _polls(timeout, "The schedule has not fired"):
            # Read before the firings, so that a one-shot that finishes in between is found.
            state = self.get_schedule(id=schedule.id).schedule.state
            found = None
            for firing in self.list_firings(schedule_id=schedule.id):
                if firing.due_time.ToMicroseconds() < due:
                    break
                found = found if firing.triggered else firing
            if found:
                return found
            if state != schedule_pb2.SCHEDULE_STATE_ACTIVE:
                break
        raise errors.FailedPrecondition("NO_NEXT_RUN", "The schedule stopped before it fired.")

    def follow(self, started: Firing | Run, timeout: float | None = None) -> Iterator[RunEvent]:
        """A run's events from the first. `timeout` bounds the wait for a firing's run to appear."""
        if isinstance(started, Firing):
            self._await_run(started, timeout)
        return self.watch_run(id=started.id)

    def wait(self, started: Firing | Run, timeout: float | None = None) -> Run:
        """Follows a run until it ends or parks for an answer, and gives it as it then stands."""
        for event in self.follow(started, timeout):
            if event.HasField("ended"):
                return event.ended
            if event.HasField("parked") and (run := self.get_run(id=started.id).run).pending_calls:
                return run
        return self.get_run(id=started.id).run

    def _await_run(self, firing: Firing, timeout: float | None) -> None:
        for _ in _polls(timeout, "The firing has not reached the runner"):
            firings = self.list_firings(schedule_id=firing.schedule_id)
            firing = next((each for each in firings if each.id == firing.id), firing)
            if firing.run_id:
                return
            if firing.outcome != schedule_pb2.FIRING_OUTCOME_PENDING:
                message = f"The firing started no run. {firing.detail}".strip()
                raise errors.FailedPrecondition(firing.reason or "NO_RUN", message)

    def _with(self, connection: Connection) -> Self:
        other = copy.copy(self)
        other._connection = connection
        return other


def _polls(timeout: float | None, failure: str) -> Iterator[None]:
    started = time.monotonic()
    for pause in pauses():
        yield
        if timeout is not None and time.monotonic() - started > timeout:
            raise errors.DeadlineExceeded("STILL_WAITING", f"{failure} after {timeout:g} s.")
        time.sleep(pause)
