import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from smallhours.cli.app import app, run

ROOT = Path(__file__).parents[2]
HEAVY = {
    *("pydantic", "pydantic_ai", "openai", "anthropic", "mcp", "ag_ui", "selectolax", "aiohttp"),
    *("asyncpg", "opentelemetry", "jinja2", "cryptography", "croniter", "structlog", "yaml"),
    *("smallhours_runner", "smallhours_scheduler", "smallhours_grants"),
}


async def imported_by(*arguments):
    command = [sys.executable, "-v", *arguments]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return set(re.findall(r"^import '(\w+)", done.stderr, re.MULTILINE))


async def test_everyday_commands_load_no_agent_or_server_library(api, shell):
    listing = await imported_by("-m", "smallhours", "schedules", "list")
    assert "grpc" in listing and not listing & HEAVY
    assert not await imported_by("-m", "smallhours", "--help") & {*HEAVY, "grpc"}
    assert "grpc" not in await imported_by("-c", "import smallhours")


def paths(parent, path=()):
    for name in parent:
        if name[0].isalpha():
            yield (*path, name)
            yield from paths(parent[name], (*path, name))


def test_every_command_has_help(capsys):
    for path in paths(app):
        assert run([*path, "--help"]) == 0
        assert f"Usage: smallhours {' '.join(path)}" in capsys.readouterr().out


def test_bash_completes_a_subcommand(capsys):
    assert run(["completion", "bash"]) == 0
    script = capsys.readouterr().out
    function = re.search(r"^ *complete -F (\S+)", script, re.MULTILINE)[1]
    ask = f"COMP_WORDS=(smallhours schedules tri); COMP_CWORD=2; {function}; echo $COMPREPLY"
    done = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
    assert done.stdout.strip() == "trigger"


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_takes_its_completion_from_eval(capsys):
    assert run(["completion", "zsh"]) == 0
    ask = 'autoload compinit; compinit -D -u; eval "$(cat)"; whence -w $_comps[smallhours]'
    script = capsys.readouterr().out
    done = subprocess.run(["zsh", "-fc", ask], input=script, capture_output=True, text=True)
    assert done.stdout.endswith(": function\n")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize(("output", "said"), [(">&-", ""), (">/dev/full", "No space left")])
def test_an_output_that_is_closed_or_full_gives_no_traceback(output, said):
    line = f'"$0" -m smallhours completion bash {output}'
    done = subprocess.run(["sh", "-c", line, sys.executable], capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (bool(said), True)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("docs/*.md")), ROOT / "README.md"], ids=lambda page: page.name
)
def test_the_docs_name_only_commands_that_exist(page):
    known = set(paths(app))
    groups = {path[0] for path in known if len(path) == 2}
    for first, second in re.findall(
        r"(?:^|`)smallhours ([a-z]+)(?: ([a-z][a-z-]*))?", page.read_text(), re.M
    ):
        assert ((first, second) if first in groups and second else (first,)) in known
