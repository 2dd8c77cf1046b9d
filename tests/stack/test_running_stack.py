import json
import shutil
import subprocess
import sys

import psutil
import pytest

from smallhours.stack import postgres, processes, services
from smallhours.stack.environment import SECRET_HOLDERS
from smallhours.stack.home import CLIENT_SETTINGS, SERVICES, address_setting
from smallhours.stack.ports import free_port
from tests.harness.waiting import until


def pids(stack):
    return {name: state.pid for name, state in services.states(stack.home).items()}


def test_env_prints_the_addresses_chosen_at_up_and_a_working_key(running):
    printed = dict(line.split("=", 1) for line in running.run("env").splitlines())
    assert list(printed) == list(CLIENT_SETTINGS)
    assert running.addresses.items() <= printed.items()
    with running.client() as client:
        assert client.with_key(printed["SMALLHOURS_API_KEY"]).get_principal().HasField("principal")


def test_each_service_holds_only_its_own_secrets(running):
    held = {name: psutil.Process(pid).environ().keys() for name, pid in pids(running).items()}
    assert held["grants"] & SECRET_HOLDERS.keys() == {
        "SMALLHOURS_GRANT_KEYS",
        "SMALLHOURS_MINT_SECRET",
    }
    assert not held["runner"] & {"SMALLHOURS_GRANT_KEYS", "SMALLHOURS_MINT_SECRET"}
    assert not held["scheduler"] & {"SMALLHOURS_GRANT_KEYS", "SMALLHOURS_CONNECTOR_KEYS"}
    assert [name for name in held if "OPENAI_API_KEY" in held[name]] == ["runner"]
    assert not any("SMALLHOURS_API_KEY" in names for names in held.values())


def test_secrets_are_in_private_files_and_in_no_output_or_command_line(running):
    home = running.home
    assert [path for path in home.path.rglob("*") if path.stat().st_mode & 0o077] == []
    secrets = [home.stored()[name] for name in SECRET_HOLDERS]
    secrets += [home.key_file.read_text().strip(), (home.postgres / "password").read_text()]
    public = [
        running.greeting,
        *(log.read_text() for log in home.path.rglob("*log") if log.is_file()),
    ]
    for pid in (*pids(running).values(), postgres.pid(home.postgres)):
        public += psutil.Process(pid).cmdline()
    assert not [secret for secret in secrets if secret in "\n".join(public)]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
async def test_the_printed_grpcurl_lines_book_a_reminder_and_read_it(running):
    book, read = (line for line in running.greeting.splitlines() if "grpcurl " in line)

    def paste(line):
        return json.loads(subprocess.check_output(line, shell=True))

    schedule = paste(book)["schedule"]
    await until(lambda: paste(read))
    (message,) = paste(read)["messages"]
    assert (message["text"], message["schedule_id"]) == ("Stand-up", schedule["id"])


def test_up_again_starts_only_what_died_and_says_what_it_did_not_apply(running):
    before = pids(running)
    processes.stop(running.home.pid_file("scheduler"), [])
    assert running.status()["scheduler"] == {"pid": None, "healthy": False}
    assert "not running" in running.run("status", fails=True)
    said = running.run("up", SMALLHOURS_MODEL="openai:gpt-4o-mini")
    assert "runner service was already running" in said
    assert "SMALLHOURS_MODEL" in said
    after = running.status()
    assert all(state["healthy"] for state in after.values())
    assert [name for name in SERVICES if after[name]["pid"] != before[name]] == ["scheduler"]


def test_a_running_stack_is_not_moved(running):
    before = running.home.stored()
    said = running.run("up", fails=True, SMALLHOURS_RUNNER_ADDR=before[address_setting("grants")])
    assert "SMALLHOURS_RUNNER_ADDR" in said
    assert running.home.stored() == before


async def test_serve_becomes_the_service_and_sweep_once_fires_for_it(running):
    services.stop(running.home, "scheduler")
    with running.begin("serve", "scheduler", SMALLHOURS_SWEEP="off") as served:
        try:
            by_hand = services.State(served.pid, healthy=True)
            await until(lambda: services.state(running.home, "scheduler") == by_hand)
            assert "smallhours_scheduler" in psutil.Process(served.pid).cmdline()
            assert not services.stop(running.home, "scheduler")
            with running.client() as client:
                schedule = client.as_user("user-2").book(
                    agent_id="reminder", prompt="Hi", when="in:1s"
                )

                def swept():
                    running.run("sweep", "--once")
                    return list(client.as_user("user-2").list_firings(schedule_id=schedule.id))

                (firing,) = await until(swept)
                assert client.as_user("user-2").wait(firing, 30).reply == "Hi"
        finally:
            served.terminate()
    running.run("up")


def test_a_secret_set_to_nothing_is_not_filled_in(running):
    said = running.run("sweep", "--once", fails=True, WORKER_SHARED_SECRET="")
    assert "WORKER_SHARED_SECRET" in said


def test_migrate_is_safe_beside_running_services(running):
    assert running.run("migrate").count("up to date") == 3


def test_the_container_probe_tells_a_live_service_from_a_missing_one(running):
    def probe(listen, *flags):
        port = listen.rpartition(":")[2]
        environ = running.environ | {
            "SMALLHOURS_GRANTS_ADDR": "grants:7453",
            "SMALLHOURS_LISTEN": f"0.0.0.0:{port}",
        }
        command = [sys.executable, "-m", "smallhours.stack.health", "grants", *flags]
        return subprocess.run(command, env=environ, capture_output=True).returncode

    assert probe(running.addresses["SMALLHOURS_GRANTS_ADDR"]) == 0
    assert probe(running.addresses["SMALLHOURS_GRANTS_ADDR"], "--liveness") == 0
    assert probe(f":{free_port()}") == 1
