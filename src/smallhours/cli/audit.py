"""`smallhours audit`."""

import heapq
from collections.abc import Iterable
from typing import Any

from smallhours.cli import lookup, output
from smallhours.cli.session import WIDE_LIST, WideListOptions
from smallhours.type.v1.audit_pb2 import AuditEntry, AuditFilter


def audit(
    *,
    action: str = "",
    schedule: str = "",
    run: str = "",
    unattended: bool = False,
    options: WideListOptions = WIDE_LIST,
) -> None:
    """Read the three audit logs as one, newest first.

    Parameters
    ----------
    action
        Only this action, such as schedule.create.
    schedule
        Only what involves this schedule. Name a deleted one by its whole id.
    run
        Only what involves this run.
    unattended
        Only what unattended runs did.
    """
    with options.connect() as client:
        narrowed = AuditFilter(
            action=action,
            schedule_id=schedule and lookup.schedule(client, schedule),
            run_id=run and lookup.run(client, run),
            unattended_only=unattended,
        )
        logs: list[Iterable[AuditEntry]] = [
            client.list_scheduler_audit_entries(filter=narrowed, page_size=options.page_size),
            client.list_runner_audit_entries(filter=narrowed, page_size=options.page_size),
            client.list_grants_audit_entries(filter=narrowed, page_size=options.page_size),
        ]
        merged = heapq.merge(*logs, key=lambda entry: entry.time.ToNanoseconds(), reverse=True)
        found = options.take(merged)
    columns: dict[str, Any] = {
        "time": lambda e: output.moment(e.time, "%Y-%m-%d %H:%M:%S"),
        "action": lambda e: e.action,
        "target": lambda e: output.short(e.target) if lookup.is_id(e.target) else e.target,
        "by": _actor,
    }
    output.table(options.json, found, columns, "No entries.", wrap=("target", "by"))


def _actor(entry: AuditEntry) -> str:
    role = "unattended run" if entry.unattended else output.word(entry, "role")
    if role == "user" or not role:
        return entry.user_id or entry.service
    return f"{role} for {entry.user_id}" if entry.user_id else role
