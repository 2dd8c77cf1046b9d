"""The tool calls that a model or a remote agent makes at one go, and what has come of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from smallhours.runner.v1.runs_pb2 import PendingCall
from smallhours.service import ids
from smallhours.type.v1.cause_pb2 import CAUSE_OWNER
from smallhours_runner.tools.definitions import FINAL
from smallhours_runner.tools.toolbox import Call, Outcome, Toolbox
from smallhours_runner.turn import Answer, Result, failure

MOST_CALLS = 50
# A model's checkpoint means nothing to a remote agent, nor the reverse.
AGENT_CHANGED = failure(
    "AGENT_CHANGED", "Its agent was replaced while it was parked. Ask again.", CAUSE_OWNER
)


@dataclass
class Batch:
    """It goes in a parked run's checkpoint."""

    calls: list[Call] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    async def run(self, box: Toolbox) -> list[PendingCall]:
        """One at a time, in the agent's order but with endings last. Gives those that wait."""
        pending = []
        box.begin_batch()
        for call in sorted(self.calls[:MOST_CALLS], key=lambda call: call.tool in FINAL):
            outcome = await box.call(call)
            if isinstance(outcome, PendingCall):
                pending.append(outcome)
            else:
                self.outcomes[call.id] = outcome
        too_many = Outcome(f"Not run: make at most {MOST_CALLS} calls at a time.", is_error=True)
        self.outcomes |= {call.id: too_many for call in self.calls[MOST_CALLS:]}
        return pending

    async def resume(self, box: Toolbox, answers: Mapping[str, Answer]) -> None:
        for call in self.calls:
            if call.id not in self.outcomes:
                self.outcomes[call.id] = await box.resume(call, answers[call.id])


def claim_id(proposed: str, used: set[str]) -> str:
    """The agent's id for a call if that is fit to store and new to the run, else a fresh one."""
    fit = proposed not in used and 0 < len(proposed) <= 100 and proposed.isprintable()
    used.add(call_id := proposed if fit else ids.new_id())
    return call_id


def request_limit(limit: int) -> Result:
    detail = (
        f"The agent made its limit of {limit} model requests without finishing."
        " Ask for less, or have an administrator raise the limit."
    )
    return failure("REQUEST_LIMIT", detail, CAUSE_OWNER)
