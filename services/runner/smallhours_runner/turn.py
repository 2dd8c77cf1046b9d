"""The one agent interface: an agent is a function from a `Turn` to a `Result`.

`runs` commits the result, so an agent never posts its own reply. It is cancelled with
`CancelledError` when its run is, or runs out of time, or loses its authority or its lease.
"""

import abc
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from smallhours.runner.v1 import agents_pb2, runs_pb2
from smallhours.service.db import Connection
from smallhours.service.loops import patiently
from smallhours.type.v1 import access_pb2, cause_pb2
from smallhours_runner.runtime import Runtime

T = TypeVar("T")


class Answer(NamedTuple):
    """A person's or a client's answer to a call that the run parked on."""

    call: runs_pb2.PendingCall  # exactly as it was shown
    ok: bool  # approved, or the client's tool did not fail
    content: str  # the note of a denial, or the client tool's result


@dataclass(slots=True)
class Job:
    """What a run was asked to do, and with what authority."""

    id: str
    user_id: str
    agent_id: str
    channel_id: str
    prompt: str
    time_zone: str
    labels_json: str
    purchased_credits_only: bool
    # Only in unattended runs.
    schedule_id: str = ""
    grant: str = field(default="", repr=False)
    due_micros: int = 0
    start_by_micros: int = 0
    time_limit_seconds: int = 0
    approved_tools: Sequence[str] = ()
    omit_history: bool = False
    budget_micros: int = 0
    budget_since_micros: int = 0
    # Only in attended runs.
    role: access_pb2.Role.ValueType = access_pb2.ROLE_GRANT
    key_id: str = ""
    auto_approve: bool = False
    prompt_sequence: int = 0  # where the prompt stands in the channel
    # Only after parking: the agent's own checkpoint, and an answer to every pending call.
    checkpoint: bytes = b""
    answers: Sequence[Answer] = ()

    @property
    def unattended(self) -> bool:
        return bool(self.schedule_id)

    def principal(self) -> access_pb2.Principal:
        return access_pb2.Principal(
            role=self.role,
            user_id=self.user_id,
            key_id=self.key_id,
            purchased_credits_only=self.purchased_credits_only,
            schedule_id=self.schedule_id,
            run_id=self.id,
            agent_id=self.agent_id,
            channel_id=self.channel_id,
        )


class MemoryChange(NamedTuple):
    """Changes to what an agent privately remembers in a channel. None deletes a key."""

    read_version: int
    values: Mapping[str, bytes | None]


class Result(NamedTuple):
    """What a turn came to. All of it is committed together, or none of it is.

    A success needs a `message` or `quiet`. A parked result has `pending` and a `checkpoint`.
    """

    state: runs_pb2.RunState.ValueType = runs_pb2.RUN_STATE_SUCCEEDED
    message: str = ""
    quiet: bool = False
    files: Mapping[str, bytes] = MappingProxyType({})
    memory: MemoryChange | None = None
    reason: str = ""
    detail: str = ""
    cause: cause_pb2.Cause.ValueType = cause_pb2.CAUSE_UNSPECIFIED
    pending: Sequence[runs_pb2.PendingCall] = ()
    checkpoint: bytes = b""


def failure(reason: str, detail: str, cause: cause_pb2.Cause.ValueType) -> Result:
    """`detail` says what failed and what to do about it. The owner reads it."""
    return Result(runs_pb2.RUN_STATE_FAILED, reason=reason, detail=detail, cause=cause)


class Stop(Exception):
    """Ends the turn with this result, from any depth."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.detail)
        self.result = result


class LastResult(NamedTuple):
    text: str
    time: datetime


class Turn(abc.ABC):
    """One stretch of a run, from its start or resumption to its end or its next parking."""

    __slots__ = ("agent", "budget_left_micros", "denied_tools", "job", "runtime", "spent_micros")

    runtime: Runtime
    job: Job
    # As defined when this stretch began, with every limit filled in.
    agent: agents_pb2.Agent
    # What the whole run has been charged so far.
    spent_micros: int
    # What the whole run may spend under its schedule's budget. None without a budget.
    budget_left_micros: int | None
    # Add a tool's name here when it is refused, and it goes in the run's record.
    denied_tools: list[str]

    @abc.abstractmethod
    def emit(self, event: runs_pb2.RunEvent) -> None:
        """Adds to the run's stream. It is numbered, timed and stored a moment later."""

    @abc.abstractmethod
    def emit_text(self, text: str) -> None:
        """Adds more of the agent's text. Pieces that come close together become one event."""

    @abc.abstractmethod
    async def authorize(self) -> None:
        """Call before each model request and each tool: raises `Stop` unless the run may go on.

        It checks the lease, cancellation, the grant and channel membership, and waits while the
        grants service or the database cannot be reached.
        """

    @abc.abstractmethod
    def is_interrupted(self) -> bool:
        """True once its runner, which is shutting down, has cut it off."""

    @abc.abstractmethod
    def fenced(self) -> AbstractAsyncContextManager[Connection]:
        """A transaction that opens only while this replica holds the run's lease, else `Stop`.

        Every write for a run goes through one. It still opens while the run is being cancelled,
        so that a model call can be settled.
        """

    async def write(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Does the work in a fenced transaction, and through an outage does it again.

        It must be safe to repeat: a commit may have gone through with only its answer lost.
        """

        async def attempt() -> T:
            async with self.fenced() as conn:
                return await work(conn)

        return await patiently(attempt)

    @abc.abstractmethod
    async def add_cost(self, conn: Connection, micros: int) -> None:
        """Counts a charge toward the run, inside the fenced transaction that books it."""

    @abc.abstractmethod
    async def last_result(self) -> LastResult | None:
        """The latest reply of this run's schedule that was not quiet."""


@dataclass(frozen=True, slots=True)
class Runnable:
    """An agent that can take a turn."""

    spec: agents_pb2.Agent
    run: Callable[[Turn], Awaitable[Result]]
    # False when it works with no credit at all.
    needs_credit: bool
    # How much of a replica's attention starting one run takes, where 1,000 is all of one round.
    weight: int
