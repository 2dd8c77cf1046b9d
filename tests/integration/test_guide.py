"""Runs the blocks of the guide and the manual against the real `smallhours up`, on free ports."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from smallhours.stack import lifecycle
from smallhours.stack.ports import free_port
from tests.integration.peer import text, whole
from tests.integration.servers import NO_TRACING, ROOT, listening
from tests.stack.conftest import Stack

PORTS = {written: free_port() for written in ("8700", "8800", "8900")}
GUIDE = re.sub(
    "|".join(PORTS), lambda port: str(PORTS[port[0]]), (ROOT / "docs/integrating.md").read_text()
)
MAKE, SERVERS, TYPESCRIPT = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
SESSION = "\n".join(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """What the first block comes to, in the environment that the tests already have."""
    stack = Stack(tmp_path_factory.mktemp("guide"))
    stack.environ |= NO_TRACING
    stack.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    try:
        stack.up(**dict(re.findall(r"(\w+)=(\S+) (?=.*make up)", MAKE)))
        yield stack
    finally:
        lifecycle.down(stack.home)


@contextlib.contextmanager
def shell(stack, script, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        ["sh", "-ec", script], env=stack.environ, cwd=folder, process_group=0, **pipes
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


async def test_the_guide_runs_and_prints_what_it_says(stack, tmp_path):
    printed = tmp_path / "printed"
    with shell(stack, f"exec > '{printed}.log'\n{SERVERS}python - > '{printed}'", ROOT) as session:
        await listening(PORTS["8700"])
        await listening(PORTS["8800"])
        session.communicate(SESSION, timeout=90)
    assert session.returncode == 0
    promised = re.findall(r"print\(.*\)  # (.*)", SESSION)
    lines = printed.read_text().splitlines()
    assert lines[-len(promised) :] == promised
    assert "tell me what is open." in "".join(lines[: -len(promised)])


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_a_generated_typescript_client_books_a_schedule(stack, tmp_path):
    made = shutil.ignore_patterns("node_modules", "gen", "dist", "package-lock.json")
    for folder in ("protos", "examples/typescript"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=made)
    with shell(stack, f"export $(smallhours env)\n{TYPESCRIPT}", tmp_path) as session:
        printed, _ = session.communicate(timeout=110)
    assert session.returncode == 0, printed
    with stack.client() as client:
        [schedule] = client.list_schedules()
    assert (schedule.prompt, schedule.time_zone) == ("Stand-up", "Europe/Oslo")
    assert f"{schedule.id} {schedule.description}" in printed


async def test_the_command_in_the_manual_registers_an_agent_with_its_token(stack, peer, tmp_path):
    [command] = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/remote-agents.md").read_text(), re.DOTALL
    )
    (tmp_path / "token.txt").write_text("a-secret-for-the-remote-agent\r\n")
    script = re.sub(r"https://\S+", peer.url, command)
    script += "smallhours credits add 1\nsmallhours chat --agent orders Hello."
    peer.script(whole(*text("Hello yourself.")))
    with shell(stack, script, tmp_path) as session:
        printed, _ = await asyncio.to_thread(session.communicate, timeout=60)
    assert "Hello yourself." in printed
    assert peer.requests[0].bearer == "a-secret-for-the-remote-agent"
