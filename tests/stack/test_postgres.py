import asyncio
import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import asyncpg
import psutil
import pytest

from smallhours.stack import postgres, postgres_programs, processes
from smallhours.stack.errors import StackError


def ask(url, query):
    async def asking():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(query)
        finally:
            await connection.close()

    return asyncio.run(asking())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Deep, with a space, and below a folder that only its owner can enter."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    folder = closed / "my files" / ("x" * 200)
    yield folder
    postgres.stop(folder)


def test_it_is_durable_and_speaks_utf8_by_default(folder):
    url = postgres.start(folder)
    assert ask(url, "SHOW fsync") == "on"
    assert ask(url, "SHOW server_encoding") == "UTF8"
    assert ask(url, "SELECT 'Z' < 'a'")


def test_nobody_gets_in_without_the_password(folder):
    url = postgres.start(folder)
    with pytest.raises(asyncpg.InvalidPasswordError):
        ask(url.replace(urlsplit(url).password, "guess"), "SELECT 1")
    assert ask(url, "SHOW unix_socket_directories") == ""
    assert (folder / "password").stat().st_mode & 0o077 == 0


def test_starting_twice_starts_one_server(folder):
    url, pid = postgres.start(folder), postgres.pid(folder)
    assert (postgres.start(folder), postgres.pid(folder)) == (url, pid)


def test_a_commit_survives_a_killed_server_at_the_same_url(folder):
    url = postgres.start(folder)
    ask(url, "CREATE TABLE kept AS SELECT 7 AS number")
    server = psutil.Process(postgres.pid(folder))
    server.send_signal(signal.SIGKILL)
    os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
    assert postgres.start(folder) == url
    assert ask(url, "SELECT number FROM kept") == 7


def test_a_stranger_with_the_old_pid_is_neither_signalled_nor_in_the_way(folder):
    postgres.start(folder)
    recorded = (folder / "pid").read_text()
    lock = (folder / "data/postmaster.pid").read_text()
    postgres.stop(folder)
    with subprocess.Popen(
        ["cat"], stdin=subprocess.PIPE, **postgres_programs.account()
    ) as stranger:
        old_pid = recorded.split()[0]
        (folder / "pid").write_text(recorded.replace(old_pid, str(stranger.pid), 1))
        (folder / "data/postmaster.pid").write_text(lock.replace(old_pid, str(stranger.pid), 1))
        assert not postgres.stop(folder)
        assert ask(postgres.start(folder), "SELECT 1") == 1
        assert stranger.poll() is None


def test_a_server_that_cannot_start_says_why(folder):
    postgres.stop(folder)
    with pytest.raises(StackError, match="no_such_setting"):
        postgres.start(folder, settings={"no_such_setting": "1"})


def test_with_no_postgresql_and_no_way_to_download_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("SMALLHOURS_POSTGRES_BIN", "download")
    monkeypatch.setattr(postgres_programs, "_cache", lambda: tmp_path)
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(StackError, match=r"(?s)apt install postgresql.*`postgres` extra"):
        postgres_programs.find()


@pytest.mark.parametrize("junk", ["", "\n", "-1", "0", "abc", "99999999999999999999"])
def test_a_damaged_pid_file_names_nobody(tmp_path, junk):
    (tmp_path / "pid").write_text(junk)
    assert processes.find(tmp_path / "pid") is None
