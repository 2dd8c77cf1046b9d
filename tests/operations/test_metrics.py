import re
import shutil
import subprocess
import time
from pathlib import Path

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from smallhours.stack.ports import free_port
from tests.harness import until
from tests.harness.api import SERVICES
from tests.harness.model import COST, say, stall
from tests.runner import agent_setup
from tests.scheduler import steps

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/alerts.yaml"
RULE_TESTS = RULES.with_suffix(".test.yaml")
MANUAL = ROOT / "docs/operations.md"
SELECTOR = re.compile(r'(smallhours_\w+)(?:\{(\w+)=~?"([^"]*)"\})?')


def alerts():
    return yaml.safe_load(RULES.read_text())["groups"][0]["rules"]


class Scraper:
    """Starts services as processes, and reads their metrics as Prometheus does."""

    def __init__(self, cluster):
        self.cluster, self.addresses = cluster, {}

    async def spawn(self, *names, **env):
        for name in names:
            address = self.addresses[name] = f"127.0.0.1:{free_port()}"
            await self.cluster.spawn(name, SMALLHOURS_METRICS_ADDR=address, **env)

    async def samples(self):
        found = []
        for name in {replica.name for replica in self.cluster.replicas}:
            async with aiohttp.request("GET", f"http://{self.addresses[name]}/metrics") as page:
                families = text_string_to_metric_families(await page.text())
            found += [sample for family in families for sample in family.samples]
        return found

    async def total(self, name, **labels):
        return sum(
            sample.value
            for sample in await self.samples()
            if sample.name == f"smallhours_{name}" and labels.items() <= sample.labels.items()
        )

    async def reach(self, **wanted):
        async def there():
            return {name: await self.total(name) for name in wanted} == wanted

        await until(there)


async def test_alerts_and_the_manual_name_only_series_that_exist_before_any_event(cluster):
    scraper = Scraper(cluster)
    await scraper.spawn(*SERVICES)
    samples = await scraper.samples()
    for alert in alerts():
        selectors = SELECTOR.findall(alert["expr"])
        assert selectors
        for name, label, values in selectors:
            served = {sample.labels.get(label, "") for sample in samples if sample.name == name}
            assert set(values.split("|")) <= served, (alert["alert"], name)
    served = {re.sub("_(bucket|count|sum)$", "", sample.name) for sample in samples}
    listed = re.findall(r"^\| `(smallhours_\w+)", MANUAL.read_text(), re.MULTILINE)
    assert set(listed) == {name for name in served if name.startswith("smallhours_")}


async def test_metrics_follow_an_outage_a_queue_and_a_charge(model, cluster):
    scraper, api = Scraper(cluster), cluster.api()
    await scraper.spawn(*SERVICES)
    await agent_setup.define(api)
    schedules = [await agent_setup.book(api) for _ in range(2)]
    await scraper.reach(ready=3, sweeper_alive=1, handoff_backlog=0)
    first_sweep = await scraper.total("last_sweep_timestamp_seconds")
    assert abs(time.time() - first_sweep) < 60

    await cluster.stop("runner")
    await steps.make_due(cluster, *schedules)
    await until(lambda: scraper.total("handoff_failures_total"))
    await api.HoldFiring(hold={"agent_id": "reminder"})
    await scraper.reach(handoff_backlog=2, firing_holds=1)
    waited = await until(lambda: scraper.total("oldest_handoff_seconds"))

    model.script(first := stall("One."), say("Two."))
    await scraper.spawn("runner", SMALLHOURS_MAX_RUNS="1")
    await scraper.reach(handoff_backlog=0, runs_held=1, runs_queued=1)
    first.then.set()
    await scraper.reach(firing_lateness_seconds_count=2, runs_held=0)
    assert await scraper.total("firing_lateness_seconds_sum") >= waited
    assert await scraper.total("firings_total", outcome="succeeded") == 2
    assert await scraper.total("runs_ended_total", state="succeeded") == 2
    assert await scraper.total("spent_micros_total", pool="purchased") == 2 * COST
    assert await scraper.total("rpc_total", method="CreateSchedule", code="OK") == 2
    assert await scraper.total("rpc_seconds_count", method="CreateSchedule") == 2
    assert await scraper.total("last_sweep_timestamp_seconds") > first_sweep


def test_each_alert_has_a_unit_test_and_a_place_in_the_runbook():
    for alert in alerts():
        assert f"alertname: {alert['alert']}," in RULE_TESTS.read_text()
        assert f"`{alert['alert']}`" in MANUAL.read_text()


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_accepts_the_rules_and_their_unit_tests_pass():
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", RULE_TESTS], check=True)


async def test_a_quiet_service_collects_what_its_calls_leave_behind(cluster):
    scraper = Scraper(cluster)
    await scraper.spawn("grants")

    async def collected():
        name = "python_gc_objects_collected_total"
        return sum(sample.value for sample in await scraper.samples() if sample.name == name)

    before, calls = await collected(), 200
    for _ in range(calls):
        await cluster.api().ListKeys()

    async def swept():
        return await collected() >= before + calls

    await until(swept)
