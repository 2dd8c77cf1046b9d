import json
import os
import subprocess
import sys

import pytest

from smallhours.client import Client
from smallhours.stack import environment, lifecycle
from smallhours.stack.home import DEFAULT_ADDRESSES, Home
from smallhours.stack.ports import free_port


class Stack:
    """The real `smallhours` command, with a home and ports of its own."""

    def __init__(self, folder):
        self.home = Home(folder / "my home")
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in DEFAULT_ADDRESSES}
        self.environ = {k: v for k, v in os.environ.items() if not environment.is_setting(k)}
        self.environ["SMALLHOURS_HOME"] = str(self.home.path)

    def begin(self, *arguments, **settings):
        return subprocess.Popen(
            [sys.executable, "-m", "smallhours", *arguments],
            env=self.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, fails=False, **settings):
        with self.begin(*arguments, **settings) as command:
            said, _ = command.communicate()
        assert (command.returncode != 0) == fails, said
        assert "Traceback" not in said, said
        return said

    def up(self, **settings):
        return self.run("up", **self.addresses | settings)

    def status(self):
        return json.loads(self.run("status", "--json"))["services"]

    def client(self):
        return Client(env=self.home.own_client_settings())


@pytest.fixture
def stack(tmp_path):
    stack = Stack(tmp_path)
    yield stack
    lifecycle.down(stack.home)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A stack that a module's tests share, and what its `up` printed."""
    stack = Stack(tmp_path_factory.mktemp("stack"))
    try:
        stack.greeting = stack.up(OPENAI_API_KEY="provider-key", SMALLHOURS_API_KEY="someones-key")
        yield stack
    finally:
        lifecycle.down(stack.home)
