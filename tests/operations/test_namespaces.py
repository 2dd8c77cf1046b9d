"""Nothing assumes one host: five network namespaces, with TLS on every link."""

import os
import secrets
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from smallhours.stack import postgres, postgres_programs
from smallhours.stack.environment import SECRET_HOLDERS
from tests.harness.api import SERVICES
from tests.operations import network
from tests.service.test_tls import issue

ADDRESSES = {
    name: f"10.74.0.{number}" for number, name in enumerate((*SERVICES, "postgres", "client"), 1)
}
START_POSTGRES = """
import pathlib, sys
from smallhours.stack import postgres
postgres.start(pathlib.Path(sys.argv[1]), settings={"listen_addresses": sys.argv[2], "ssl": "on"})
"""
FIRE = """
from smallhours.client import Client
with Client(user="user-1", retry_for=60) as client:
    schedule = client.book(agent_id="reminder", prompt="Stand-up", when="in:1s")
    print(client.wait(client.next_firing(schedule)).reply)
"""
PROBE = """
import os
from smallhours.stack.health import why_unhealthy
print(why_unhealthy(os.environ["SMALLHOURS_RUNNER_ADDR"], os.environ) is None)
"""

pytestmark = pytest.mark.skipif(not network.is_permitted(), reason="may not create namespaces")


@pytest.fixture
def tls(tmp_path):
    return issue(tmp_path / "authority", ADDRESSES.values())


@pytest.fixture
def hosts():
    with network.hosts(ADDRESSES) as hosts:
        yield hosts


@pytest.fixture
def database_urls(hosts, tls, tmp_path):
    """A database and a plain role for each service, open only to TLS from that service's host."""
    folder, password = tmp_path / "postgres", secrets.token_hex()
    url = postgres.start(folder)
    try:
        sql = "CREATE ROLE {0} LOGIN PASSWORD '{1}'; CREATE DATABASE {0} OWNER {0};"
        script = "".join(sql.format(name, password) for name in SERVICES)
        psql = [postgres_programs.find() / "psql", "--set=ON_ERROR_STOP=on", url]
        subprocess.run(psql, input=script.encode(), check=True)
        postgres.stop(folder)
        data = folder / "data"
        (data / "pg_hba.conf").write_text(
            "".join(f"hostssl {s} {s} {ADDRESSES[s]}/32 scram-sha-256\n" for s in SERVICES)
        )
        for name, source in (("server.crt", "CERT"), ("server.key", "KEY")):
            shutil.copy(tls[f"SMALLHOURS_TLS_{source}"], data / name)
            os.chown(data / name, data.stat().st_uid, -1)
            (data / name).chmod(0o600)
        hosts["postgres"].ip("link set dev lo up")
        hosts["postgres"].run(sys.executable, "-c", START_POSTGRES, folder, ADDRESSES["postgres"])
        server = f"{ADDRESSES['postgres']}:{urlsplit(postgres.url(folder)).port}"
        verified = f"sslmode=verify-full&sslrootcert={tls['SMALLHOURS_TLS_CA']}"
        yield {s: f"postgresql://{s}:{password}@{server}/{s}?{verified}" for s in SERVICES}
    finally:
        postgres.stop(folder, immediate=True)


@pytest.mark.parametrize("mutual", ["off", "on"])
def test_a_schedule_fires_with_each_service_on_its_own_host_and_database(
    hosts, tls, database_urls, mutual
):
    everyone = {
        "PATH": os.environ["PATH"],
        "SMALLHOURS_TLS_CA": tls["SMALLHOURS_TLS_CA"],
        **{f"SMALLHOURS_{name.upper()}_ADDR": f"{ADDRESSES[name]}:7450" for name in SERVICES},
    }
    values = {name: secrets.token_urlsafe(32) for name in SECRET_HOLDERS}
    for service, url in database_urls.items():
        own = {name: values[name] for name in values if service in SECRET_HOLDERS[name]}
        own |= tls | {"SMALLHOURS_DATABASE_URL": url, "SMALLHOURS_TLS_CLIENT_AUTH": mutual}
        command = sys.executable, "-m", f"smallhours_{service}"
        hosts[service].start(*command, "serve", env=everyone | own)
        if service == "grants":
            key = hosts[service].run(*command, "admin-key", env=everyone | own)

    client = everyone | {"SMALLHOURS_API_KEY": key} | (tls if mutual == "on" else {})
    assert hosts["client"].run(sys.executable, "-c", FIRE, env=client) == "Stand-up"
    without_certificate = hosts["client"].run(sys.executable, "-c", PROBE, env=everyone)
    assert without_certificate == str(mutual == "off")
