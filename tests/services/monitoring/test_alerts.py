import json
import re
import subprocess
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ebbtide.runtime.service import find_service
from tests.services.collector.journal import register
from tests.support.choice import fail_if_real_servers_are_required, find_program
from tests.support.collecting import sources_file
from tests.support.manual import runbook
from tests.support.rig import execution

ROOT = Path(__file__).parents[3]
PROMETHEUS = ROOT / "deploy" / "prometheus"
SERVICES = sorted(entry_points(group="ebbtide.services").names)


def load(name):
    return YAML(typ="safe").load(PROMETHEUS / name)


def alerts():
    return [rule for group in load("rules.yml")["groups"] for rule in group["rules"]]


def dashboard_queries():
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/ebbtide.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


@pytest.fixture
def promtool():
    program = find_program("promtool")
    if program is None:
        fail_if_real_servers_are_required("promtool is not installed")
        pytest.skip("promtool is not installed; Debian has it in the package prometheus")

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_alerts_fire_for_faults_and_not_for_healthy_systems(promtool):
    promtool("test", "rules", PROMETHEUS / "rules_test.yml")


def test_prometheus_accepts_the_configuration_and_the_dashboards_queries(promtool, tmp_path):
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    queries = [query.replace("$__rate_interval", "5m") for query in dashboard_queries()]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yml")


def test_every_alert_has_a_case_that_fires_it_and_a_section_in_the_runbook():
    names = [alert["alert"] for alert in alerts()]
    assert set(re.findall(r'alertname="(\w+)"', (PROMETHEUS / "rules_test.yml").read_text())) == set(names)
    assert re.findall(r"^### (.*)", runbook(), re.M) == names
    for alert in alerts():
        assert alert["annotations"]["runbook_url"] == f"docs/monitoring.md#{alert['alert'].lower()}"


def test_every_service_is_scraped_on_its_default_port():
    [job] = load("prometheus.yml")["scrape_configs"]
    optional = [f"{name}:{each['port']}" for each in job["dns_sd_configs"] for name in each["names"]]
    targets = job["static_configs"][0]["targets"] + optional
    assert sorted(targets) == [f"{n}:{find_service(n).port}" for n in SERVICES]


async def families_by_service(log):
    return {name: list((await log.service(name)).context.metrics.registry.collect()) for name in SERVICES}


async def test_every_metric_and_label_value_in_a_query_is_served_from_the_start(rig, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(register(tmp_path)[0])
    sources = [{"name": name, "kind": "journal", "path": name} for name in ("orders", "etl")]
    served = await families_by_service(await rig(sources_file=sources_file(tmp_path, *sources)))
    samples = [sample for families in served.values() for family in families for sample in family.samples]
    inputs = [each["series"] for case in load("rules_test.yml")["tests"] for each in case["input_series"]]
    for query in [*(alert["expr"] for alert in alerts()), *dashboard_queries(), *inputs]:
        for name, matchers in re.findall(r"(ebbtide_\w+)(?:\{(.*?)\})?", query):
            series = [sample.labels for sample in samples if sample.name == name]
            assert series, f"{name} is not served"
            for label, values in re.findall(r'(\w+)[=!]~?=?"(.*?)"', matchers):
                if label != "namespace":  # Prometheus adds it.
                    assert set(values.split("|")) <= {labels.get(label) for labels in series}, query


async def test_the_docs_list_exactly_the_metrics_that_each_service_serves(rig):
    page = (ROOT / "docs/monitoring.md").read_text().partition("## Metrics")[2].partition("## Traces")[0]
    listed, owners = {name: set() for name in SERVICES}, []
    for who, cell in re.findall(r"^\|([^|]*)\| (`[^|]*)\|", page, re.M):
        owners = SERVICES if who.strip() == "all" else re.findall(r"\w+", who) or owners
        for owner in owners:
            listed[owner] |= set(re.findall(r"`(\w+)", cell))
    for service, families in (await families_by_service(await rig())).items():
        names = {family.name + "_total" * (family.type == "counter") for family in families}
        assert {n.removeprefix("ebbtide_") for n in names if n.startswith("ebbtide_")} == listed[service]


async def test_gauges_tell_a_small_silent_execution_from_the_part_that_it_pins(rig):
    log = await rig(compact_enabled=False)
    await log.seal(execution("long", steps=1, outcome=None) + execution("done", steps=50))
    await log.settle()
    assert await log.metric("pruner", "parts_lingering") == 0
    log.advance(hours=49)
    await log.settle()

    pinned = await log.metric("pruner", "hot_bytes", reason="running")
    running = await log.metric("pruner", "hot_content_bytes", state="running")
    assert 0 < running < pinned / 10
    assert await log.metric("pruner", "hot_content_bytes", state="archived") == pytest.approx(
        pinned - running, abs=1
    )
    assert await log.metric("pruner", "parts_lingering") == 1
    assert await log.metric("pruner", "retention_blocker_silent_seconds") >= 49 * 3600

    await log.seal(execution("long", steps=2, outcome=None))
    log.advance(hours=-49)
    await log.run("pruner")
    assert await log.metric("pruner", "retention_blocker_silent_seconds") < 3600


async def test_the_fullest_shard_is_not_hidden_by_an_empty_one(rig):
    log = await rig(shard_count=2)
    await log.append(execution("a"))
    await log.run("replicator")
    used, limit = [await log.metric("replicator", name) for name in ("tail_bytes", "tail_max_bytes")]
    assert await log.metric("replicator", "tail_fullest_ratio") == 2 * used / limit > 0
