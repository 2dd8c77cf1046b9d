import socket
import subprocess
import sys

import asyncpg
import psutil
import pytest

from smallhours.runner.v1.agents_pb2 import Agent
from smallhours.runner.v1.credits_pb2 import POOL_PURCHASED
from smallhours.stack import postgres, services
from smallhours.stack.ports import free_port
from tests.service.test_tls import issue

MODEL = {"SMALLHOURS_MODEL": "openai:gpt-4o-mini", "OPENAI_API_KEY": "never-used"}


def nothing_runs(stack):
    running = [state.pid for state in services.states(stack.home).values()]
    return not any([*running, postgres.pid(stack.home.postgres)])


def test_two_ups_at_once_make_one_stack_and_down_keeps_its_data_but_tops_nothing_up(stack):
    settings = stack.addresses | MODEL
    with stack.begin("up", **settings) as first, stack.begin("up", **settings) as second:
        said = [first.communicate()[0], second.communicate()[0]]
    assert (first.returncode, second.returncode) == (0, 0), said
    assert said[0] == said[1]
    assert "$5 in each pool" in said[0]
    with stack.client() as client:
        assert "create_schedule" in client.get_agent(id="assistant").agent.tools
        client.put_agent(agent=Agent(id="assistant", instructions="Edited."))
        client.adjust_credit(pool=POOL_PURCHASED, amount_micros=-7, reason="Test", reference="1")
    pids = [state["pid"] for state in stack.status().values()]
    pids.append(postgres.pid(stack.home.postgres))
    started = [psutil.Process(pid) for pid in pids]
    key = stack.home.key_file.read_text()

    stack.run("down")
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert "Nothing" in stack.run("down")
    assert "smallhours up" in stack.run("migrate", fails=True)

    stack.run("up", **MODEL)
    assert stack.home.key_file.read_text() == key
    with stack.client() as client:
        balance = client.get_balance()
        assert (balance.subscription_micros, balance.purchased_micros) == (5_000_000, 4_999_993)
        assert client.get_agent(id="assistant").agent.instructions == "Edited."

    stack.run("down")
    assert "has no model" in stack.run("up")
    assert "has no model" in stack.run("doctor", fails=True)


def test_a_database_of_your_own_is_used_and_gets_its_own_admin_key(stack, database_url):
    stack.home.path.mkdir()
    stack.home.key_file.write_text("a-key-of-another-database")
    stack.up(SMALLHOURS_DATABASE_URL=database_url)
    assert not stack.home.postgres.exists()
    with stack.client() as client:
        assert list(client.list_schedules()) == []
    assert "up to date" in stack.run("migrate")
    assert stack.run("env", "--database-url").strip() == database_url
    assert "SMALLHOURS_DATABASE_URL" in stack.run("up", "--database-only", fails=True)


async def test_the_private_database_runs_alone_and_stays_private_with_its_url_exported(stack):
    stack.run("up", "--database-only")
    url = stack.run("env", "--database-url").strip()
    await (await asyncpg.connect(url)).close()
    assert not any(state["pid"] for state in stack.status().values())

    stack.environ["SMALLHOURS_DATABASE_URL"] = url
    assert "PostgreSQL" in stack.run("down")
    with socket.create_server(("127.0.0.1", int((stack.home.postgres / "port").read_text()))):
        stack.up()
    assert stack.run("env", "--database-url").strip() != url
    stack.up()
    assert "SMALLHOURS_DATABASE_URL" not in stack.home.stored()
    assert "Run `down` first" in stack.run("up", "--database-only", fails=True)
    stack.run("down")
    assert nothing_runs(stack)


async def test_migrate_makes_only_the_schemas_of_the_services_named(stack):
    url = postgres.start(stack.home.postgres)
    stack.run("migrate", "runner", "grants")
    assert "nobody" in stack.run("migrate", "nobody", fails=True)
    connection = await asyncpg.connect(url)
    found = await connection.fetchval("SELECT array_agg(nspname::text) FROM pg_namespace")
    await connection.close()
    assert {"scheduler", "runner", "grants"} & set(found) == {"runner", "grants"}


def test_with_mutual_tls_up_status_and_the_container_probe_still_work(stack, tmp_path):
    tls = issue(tmp_path / "certificates") | {"SMALLHOURS_TLS_CLIENT_AUTH": "on"}
    assert "grpcurl -cacert=" in stack.up(**tls)
    assert all(state["healthy"] for state in stack.status().values())

    def probe(host, *flags):
        """As in a pod: it listens at one address, and its certificate names another."""
        port = stack.addresses["SMALLHOURS_GRANTS_ADDR"].rpartition(":")[2]
        places = {
            "SMALLHOURS_GRANTS_ADDR": f"{host}:7453",
            "SMALLHOURS_LISTEN": f"localhost:{port}",
        }
        command = [sys.executable, "-m", "smallhours.stack.health", "grants", *flags]
        return subprocess.run(command, env=stack.environ | tls | places).returncode

    assert probe("127.0.0.1") == probe("127.0.0.1", "--liveness") == 0
    assert probe("not-on-the-certificate") == 1


def test_a_taken_port_is_named_with_the_setting_that_moves_it(stack):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        taken = f"127.0.0.1:{other.getsockname()[1]}"
        said = stack.up(fails=True, SMALLHOURS_RUNNER_ADDR=taken)
    assert f"{taken} is already in use" in said
    assert "SMALLHOURS_RUNNER_ADDR=" in said
    assert nothing_runs(stack)
    assert stack.home.stored() == {}


def test_a_service_that_refuses_its_settings_is_quoted_and_nothing_is_left_running(stack):
    said = stack.up(fails=True, SMALLHOURS_MIN_INTERVAL="soon")
    assert "scheduler service stopped" in said
    assert "SMALLHOURS_MIN_INTERVAL" in said
    assert nothing_runs(stack)


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1:{port}/x", "postgresql://me:hunter2/x", "hunter2"]
)
def test_a_wrong_database_url_is_named_without_its_password_and_not_remembered(stack, url):
    said = stack.up(fails=True, SMALLHOURS_DATABASE_URL=url.format(port=free_port()))
    assert "SMALLHOURS_DATABASE_URL" in said
    assert "hunter2" not in said
    assert "SMALLHOURS_DATABASE_URL" not in stack.home.stored()


def test_before_the_first_up_commands_say_so_and_create_nothing(stack):
    assert "smallhours up" in stack.run("env", fails=True)
    assert "smallhours up" in stack.run("env", "--database-url", fails=True)
    assert not any(state["healthy"] for state in stack.status().values())
    stack.run("down")
    assert not stack.home.path.exists()
