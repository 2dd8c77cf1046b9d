"""Hosts as network namespaces on a bridge, which has a namespace of its own and no way out.

A namespace has no name. It lasts while a process is in it, so nothing is left to clean up.
"""

import contextlib
import subprocess


def is_permitted():
    trial = ["unshare", "--net", "ip", "link", "add", "name", "trial", "type", "veth"]
    try:
        return subprocess.run(trial, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class Host:
    def __init__(self, exits):
        # It waits on its input, and so ends with the test, even if that is killed.
        keeper = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        process = subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        exits.enter_context(process).stdout.readline()
        self.pid, self._exits = process.pid, exits
        self._enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, *command, env=None):
        """Gives its output."""
        done = subprocess.run([*self._enter, *command], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self, *command, env):
        process = self._exits.enter_context(subprocess.Popen([*self._enter, *command], env=env))
        self._exits.callback(process.kill)

    def ip(self, command):
        self.run("ip", *command.split())


@contextlib.contextmanager
def hosts(addresses):
    """A `Host` for each name in `addresses`. Its loopback is down."""
    with contextlib.ExitStack() as exits:
        switch, made = Host(exits), {}
        switch.ip("link add name bridge0 up type bridge")
        for name, address in addresses.items():
            host = made[name] = Host(exits)
            switch.ip(f"link add name {name} type veth peer name eth0 netns {host.pid}")
            switch.ip(f"link set dev {name} master bridge0 up")
            host.ip(f"address add {address}/24 dev eth0")
            host.ip("link set dev eth0 up")
        yield made
