import asyncio
import json
import time
from dataclasses import dataclass

import pytest

from smallhours.cli.app import run


@dataclass
class Result:
    code: int
    out: str
    err: str


class Shell:
    """`await shell("runs", "list")` runs the command line in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    async def __call__(self, *arguments):
        self._capsys.readouterr()
        code = await asyncio.to_thread(run, [str(argument) for argument in arguments])
        return Result(code, *self._capsys.readouterr())

    async def ok(self, *arguments):
        result = await self(*arguments)
        assert result.code == 0, result
        return result.out

    async def json(self, *arguments):
        return json.loads(await self.ok(*arguments, "--json"))


@pytest.fixture
def shell(cluster, tmp_path, capsys):
    """A terminal in Berlin, set up for the cluster. The test starts the services."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.env.items():
            if name.endswith("_ADDR"):
                patch.setenv(name, value)
        patch.setenv("SMALLHOURS_HOME", str(tmp_path / "home"))
        patch.setenv("SMALLHOURS_API_KEY", cluster.admin_key)
        patch.setenv("SMALLHOURS_USER", "user-1")
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield Shell(capsys)
    time.tzset()
