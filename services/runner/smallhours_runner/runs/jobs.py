"""Makes a `Job` from a handoff, or from the row of a run that waited."""

import json

from smallhours.grants.v1.grants_pb2 import GrantClaims
from smallhours.runner.v1 import runs_pb2
from smallhours.runner.v1.handoff_pb2 import Handoff
from smallhours.service.cipher import Cipher
from smallhours.service.db import Row
from smallhours_runner.turn import Answer, Job


def from_handoff(handoff: Handoff, claims: GrantClaims) -> Job:
    """Who it acts as comes from the verified grant alone."""
    return Job(
        claims.run_id,
        claims.user_id,
        handoff.agent_id,
        handoff.channel_id,
        handoff.prompt,
        handoff.time_zone,
        handoff.labels_json,
        True,
        claims.schedule_id,
        handoff.grant,
        handoff.due_micros,
        handoff.start_by_micros,
        handoff.time_limit_seconds,
        handoff.approved_tools[:],
        handoff.omit_history,
        handoff.budget_micros,
        handoff.budget_since_micros,
    )


def seal(cipher: Cipher, run_id: str, handoff: Handoff) -> bytes:
    return cipher.seal(handoff.SerializeToString(), f"handoff {run_id}")


def session_of(job: Job) -> str:
    """What an attended run keeps of its caller: the principal, and never the key."""
    kept = ("role", "key_id", "purchased_credits_only", "auto_approve", "prompt_sequence")
    return json.dumps({"job": {name: getattr(job, name) for name in kept}, "answers": {}})


def from_row(cipher: Cipher, row: Row) -> Job:
    """Raises `Undecryptable` if the key that sealed its handoff has left the ring."""
    if row["schedule_id"]:
        claims = GrantClaims(
            user_id=row["user_id"], schedule_id=row["schedule_id"], run_id=row["id"]
        )
        plain = cipher.open(row["handoff"], f"handoff {row['id']}")
        return from_handoff(Handoff.FromString(plain), claims)
    session = json.loads(row["session"])
    calls = runs_pb2.RunParked.FromString(row["pending"] or b"").calls
    return Job(
        **{name: row[name] for name in ("id", "user_id", "agent_id", "channel_id", "prompt")},
        time_zone=row["time_zone"],
        labels_json=row["labels"] or "",
        checkpoint=row["checkpoint"] or b"",
        answers=[Answer(call, *session["answers"][call.call_id]) for call in calls],
        **session["job"],
    )
