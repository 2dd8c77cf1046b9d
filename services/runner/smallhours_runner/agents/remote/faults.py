"""The ways in which a remote agent fails its run. Each text goes on from "The remote agent"."""

from smallhours.type.v1.cause_pb2 import CAUSE_PROVIDER, Cause


class Fault(Exception):
    """Its text may quote the agent, credentials included: hide them before showing it."""

    def __init__(self, reason: str, text: str, cause: Cause.ValueType = CAUSE_PROVIDER) -> None:
        super().__init__(text)
        self.reason, self.cause = reason, cause


def malformed(problem: str) -> Fault:
    return Fault("REMOTE_MALFORMED", f"did not keep to AG-UI 1.0: {problem}.")


def too_large(what: str, limit: int, unit: str = "bytes") -> Fault:
    return Fault("REMOTE_TOO_LARGE", f"sent {what} of more than {limit:,} {unit}.")
