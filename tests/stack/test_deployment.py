"""What can be checked with no container engine and no cluster."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from smallhours.stack.environment import SECRET_HOLDERS
from smallhours.stack.home import DATABASE_URL, DEFAULT_ADDRESSES, SERVICES

ROOT = Path(__file__).parents[2]


def output(program, *arguments, **options):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not on PATH")
    return subprocess.run([program, *arguments], capture_output=True, text=True, **options)


def secrets_of(service):
    return {name for name, holders in SECRET_HOLDERS.items() if service in holders}


def compose(env_file):
    arguments = ["--file", ROOT / "docker-compose.yml", "--env-file", env_file]
    environ = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "provider-key"}
    return output("docker-compose", *arguments, "config", "--format", "json", env=environ)


@pytest.fixture
def env_file(tmp_path):
    assert output("make", "--file", ROOT / "Makefile", ".env", cwd=tmp_path).returncode == 0
    return tmp_path / ".env"


def test_compose_gives_each_service_only_its_own_secrets_and_a_loopback_port(env_file):
    assert env_file.stat().st_mode & 0o077 == 0
    found = json.loads(compose(env_file).stdout)["services"]
    assert "ports" not in found["postgres"]
    for service in SERVICES:
        settings = found[service]["environment"]
        assert settings.keys() & SECRET_HOLDERS.keys() == secrets_of(service)
        assert ("OPENAI_API_KEY" in settings) == (service == "runner")
        assert [port["host_ip"] for port in found[service]["ports"]] == ["127.0.0.1"]
        assert found[service]["healthcheck"]["test"][-1] == service


def settings_read_by(service):
    """From the reference, which `make lint` holds to the code."""
    sections = (ROOT / "docs/reference/settings.md").read_text().split("\n## ")
    own = "".join(
        part for part in sections if part.startswith(("Shared\n", f"{service.title()}\n"))
    )
    names = set(re.findall(r"^\| `(\w+)`", own, re.MULTILINE))
    return names - SECRET_HOLDERS.keys() | secrets_of(service)


def test_compose_lists_exactly_the_settings_that_each_service_reads():
    found = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    of_libraries = {"OTEL_TRACES_SAMPLER", "OTEL_TRACES_SAMPLER_ARG", "GRPC_VERBOSITY"}
    # Compose's services reach their database directly.
    unused = {"SMALLHOURS_DATABASE_LISTEN_URL"}
    for service in SERVICES:
        assert "env_file" not in found[service]
        assert (
            set(found[service]["environment"]) == settings_read_by(service) - unused | of_libraries
        )


def test_compose_passes_on_what_the_env_file_sets_but_keeps_its_own_addresses(env_file):
    names = set().union(*map(settings_read_by, SERVICES))
    with env_file.open("a") as file:
        file.writelines(f"{name}=chosen\n" for name in names)
    found = json.loads(compose(env_file).stdout)["services"]
    fixed = {*DEFAULT_ADDRESSES, DATABASE_URL, "SMALLHOURS_LISTEN"}
    for service in SERVICES:
        settings = found[service]["environment"]
        ignored = {name for name in names & settings.keys() if settings[name] != "chosen"}
        # The shell's key wins over the file's.
        assert ignored - {"OPENAI_API_KEY"} == fixed
    assert found["runner"]["environment"]["SMALLHOURS_RUN_RETENTION"] == "chosen"


def test_compose_has_no_default_for_any_secret(env_file):
    lines = env_file.read_text().splitlines()
    for line in lines:
        env_file.write_text("\n".join(other for other in lines if other != line))
        refusal = compose(env_file)
        assert refusal.returncode != 0
        assert line.partition("=")[0] in refusal.stderr


def manifests(overlay):
    built = output("kustomize", "build", ROOT / "deploy" / overlay, check=True).stdout
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(built)}


def service_pods(objects):
    return {s: objects["Deployment", f"smallhours-{s}"]["spec"]["template"] for s in SERVICES}


def test_every_pod_can_be_given_the_databases_ca_where_the_docs_say():
    objects = manifests("cronjob")
    sweep = objects["CronJob", "smallhours-sweep"]["spec"]["jobTemplate"]["spec"]["template"]
    for pod in (sweep, *service_pods(objects).values()):
        secrets = {volume["name"]: volume.get("secret") for volume in pod["spec"]["volumes"]}
        assert secrets["database-ca"] == {"secretName": "smallhours-database-ca", "optional": True}
        mounts = {m["name"]: m["mountPath"] for m in pod["spec"]["containers"][0]["volumeMounts"]}
        root = f"sslrootcert={mounts['database-ca']}/ca.crt"
        assert root in (ROOT / "docs/deployment.md").read_text()


def test_a_listen_url_can_come_from_each_services_own_secret():
    name = "SMALLHOURS_DATABASE_LISTEN_URL"
    for service, pod in service_pods(manifests("base")).items():
        source = {"name": f"smallhours-{service}", "key": name, "optional": True}
        (container,) = pod["spec"]["containers"]
        assert {"name": name, "valueFrom": {"secretKeyRef": source}} in container["env"]


def test_prometheus_is_told_to_scrape_the_port_that_serves_metrics():
    for pod in service_pods(manifests("base")).values():
        annotations, (container,) = pod["metadata"]["annotations"], pod["spec"]["containers"]
        assert annotations["prometheus.io/scrape"] == "true"
        port = int(annotations["prometheus.io/port"])
        assert {"name": "metrics", "containerPort": port} in container["ports"]
        assert {"name": "SMALLHOURS_METRICS_ADDR", "value": f"0.0.0.0:{port}"} in container["env"]


@pytest.mark.parametrize("overlay", ["base", "cronjob"])
def test_manifests_are_valid_and_exactly_one_kind_of_workload_sweeps(overlay):
    objects = manifests(overlay)
    for manifest in objects.values():
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    for service in SERVICES:
        pod = objects["Deployment", f"smallhours-{service}"]["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        settings = {entry["name"]: entry for entry in container["env"]}
        assert settings.keys() & SECRET_HOLDERS.keys() == secrets_of(service)
        for name in secrets_of(service):
            assert settings[name]["valueFrom"]["secretKeyRef"]["name"] == f"smallhours-{service}"
        assert service in container["readinessProbe"]["exec"]["command"]
        assert "--liveness" in container["livenessProbe"]["exec"]["command"]
    policy = objects["NetworkPolicy", "smallhours"]["spec"]
    (selector,) = policy["podSelector"]["matchExpressions"]
    for service in SERVICES:
        pod = objects["Deployment", f"smallhours-{service}"]["spec"]["template"]
        assert pod["metadata"]["labels"][selector["key"]] in selector["values"]
        opened = {port["port"] for rule in policy["ingress"] for port in rule["ports"]}
        assert opened == {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    scheduler = objects["Deployment", "smallhours-scheduler"]["spec"]["template"]["spec"]
    sweep_is_off = {"name": "SMALLHOURS_SWEEP", "value": "off"} in scheduler["containers"][0]["env"]
    assert sweep_is_off == (("CronJob", "smallhours-sweep") in objects) == (overlay == "cronjob")
