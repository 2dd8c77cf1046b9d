"""Runs the examples as the processes that they are."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

from smallhours.stack.ports import free_port
from tests.harness import until

ROOT = Path(__file__).parents[2]
NO_TRACING = {"LANGSMITH_TRACING_V2": "false", "LANGSMITH_TRACING": "false", "AGENT_MODEL": ""}


async def listening(port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await until(accepts)


@contextlib.asynccontextmanager
async def serving(script, **env):
    """Gives the URL of a script that takes its port as an argument."""
    port = free_port()
    command = [sys.executable, ROOT / script, str(port)]
    with subprocess.Popen(command, env=os.environ | env | NO_TRACING) as process:  # noqa: ASYNC220
        try:
            await listening(port)
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.kill()
