"""Brings all that is stored under SMALLHOURS_CONNECTOR_KEYS under the first, so the rest can go.

If it dies, the next pass starts again.
"""

import structlog

from smallhours_runner.agents import remote_tokens
from smallhours_runner.feed import webhooks
from smallhours_runner.runtime import Runtime
from smallhours_runner.tools import connectors

log = structlog.get_logger()


async def step(runtime: Runtime) -> None:
    unreadable = 0
    for reseal in (connectors.reseal_tokens, remote_tokens.reseal, webhooks.reseal):
        unreadable += await reseal(runtime.db, runtime.cipher)
    if unreadable:
        log.warning("some secrets are under none of the connector keys", unreadable=unreadable)
    else:
        log.info("everything is under the first connector key")
