import json
import re
import subprocess
import tomllib

import pytest
from ruamel.yaml import YAML

from ebbtide import __version__
from ebbtide.admin.grants import SERVICES, subjects_of
from ebbtide.config.settings import load_settings
from ebbtide.runtime.service import find_service
from ebbtide_client.bus.catalogue import fact_names
from scripts.write_grants import main as write_grants
from tests.support import s3
from tests.support.collecting import sources_file
from tests.system.deploy.shipped import DEPLOY, TOP, compose_services, output, program

CHART = DEPLOY / "helm" / "ebbtide"
EVERYTHING = (
    "hot.existingClaim=hot,policyPass.enabled=true,policyConfigMap=policy,nats.caSecret=ca,"
    "nats.certificateSecret=client,importer.enabled=true,importer.source=postgresql://me@engine/db,"
    "importer.table=events,importer.cursorColumn=id,importer.checkpointClaim=checkpoint,"
    "sourcesConfigMap=sources"
)


def rendered(*options):
    text = output(program("helm"), "template", "t", CHART, *options)
    return {
        (each["kind"], each["metadata"]["name"]): each for each in YAML(typ="safe").load_all(text) if each
    }


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def settings(workload):
    return load_settings({each["name"]: each["value"] for each in container(workload)["env"]})


def test_the_image_has_every_extra():
    extras = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    locked = set(re.findall(r"^([\w-]+)==", (TOP / "requirements/runtime.txt").read_text(), re.M))
    assert {re.match(r"[\w-]+", each)[0] for needs in extras.values() for each in needs} <= locked
    assert f'".[{",".join(sorted(extras))}]"' in (DEPLOY / "Dockerfile").read_text()


def test_compose_runs_each_service_on_its_own_port_and_publishes_on_loopback_only():
    services = compose_services()
    for name in SERVICES:
        assert services[name]["command"] == ["run", name]
        assert load_settings(services[name]["environment"]).port == find_service(name).port
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}


def test_compose_runs_the_collector_only_when_it_has_a_sources_file():
    assert compose_services()["collector"]["scale"] == 0
    collector = compose_services(EBBTIDE_SOURCES_FILE="sources.yaml")["collector"]
    mounted = {volume["target"]: volume["source"] for volume in collector["volumes"]}
    assert collector["scale"] == 1
    assert mounted[collector["environment"]["EBBTIDE_SOURCES_FILE"]] == str(TOP / "sources.yaml")


def test_compose_chooses_packs_unless_it_is_told_otherwise():
    for given, layout in (({}, "packed"), ({"EBBTIDE_ARCHIVE_LAYOUT": "per-execution"}, "per-execution")):
        assert load_settings(compose_services(**given)["archiver"]["environment"]).archive_layout == layout


def test_variables_replace_every_development_secret():
    names = re.findall(r"\$\{(\w+):-development-only", (TOP / "docker-compose.yml").read_text())
    assert "development-only" not in json.dumps(compose_services(**dict.fromkeys(names, "mine")))


def test_shipped_users_and_policies_are_what_the_grants_give(tmp_path):
    write_grants([str(tmp_path)])
    for fresh in tmp_path.rglob("*.*"):
        shipped = DEPLOY / fresh.relative_to(tmp_path)
        assert shipped.read_text() == fresh.read_text(), "run scripts/write_grants.py deploy"


@pytest.mark.parametrize("service", sorted(set(SERVICES) - {"projector"}))
def test_a_service_may_publish_every_fact_that_its_code_builds(service):
    code = "".join(file.read_text() for file in (TOP / "services" / service).rglob("*.py"))
    built = set(re.findall(r"\bpb\.(\w+)\(", code)) & set(fact_names())
    assert {f"log.lifecycle.{fact}.*" for fact in built} <= set(subjects_of(service, "log", 1).publish)


async def test_a_service_may_hear_every_command_that_it_answers(rig, tmp_path):
    log = await rig(sources_file=sources_file(tmp_path))
    for name in set(SERVICES) - {"ingest", "api"}:
        answered = {f"log.commands.{command}" for command in (await log.service(name)).worker.commands()}
        assert answered and answered <= set(subjects_of(name, "log", 1).subscribe), name


def test_policies_let_only_the_designs_services_delete():
    assert {
        (policy.stem, resource.removeprefix("arn:aws:s3:::ebbtide-"))
        for policy in DEPLOY.glob("policies/*.json")
        for statement in json.loads(policy.read_text())["Statement"]
        if not set(statement["Action"]) <= {"s3:ListBucket", "s3:GetObject", "s3:PutObject"}
        for resource in statement["Resource"]
    } == {
        ("replicator", "replica/parts/*"),
        ("pruner", "hot/parts/*"),
        ("pruner", "hot/quarantine/*"),
        ("expirer", "archive/execution_id=*"),
        ("expirer", "archive/date=*"),
        ("expirer", "archive/packs/*"),
        ("projector", "snapshots/views/*"),
    }


def test_chart_gives_each_service_a_deployment_probes_an_account_and_a_secret(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("settings: {TAIL_MAX_BYTES: 4000000000, COMPACT_ENABLED: false}")
    output(program("helm"), "lint", "--strict", CHART, "--set", EVERYTHING)
    found = rendered("--set", EVERYTHING, "--values", values)
    for name in (*SERVICES, "importer"):
        deployment = found["Deployment", f"t-{name}"]
        running, given = container(deployment), settings(deployment)
        assert ("ServiceAccount", deployment["spec"]["template"]["spec"]["serviceAccountName"]) in found
        assert running["envFrom"] == [{"secretRef": {"name": f"t-{name}"}}]
        assert running["image"] == f"ebbtide:{__version__}"
        assert running["readinessProbe"]["httpGet"]["path"] == "/readyz"
        assert running["ports"][0]["containerPort"] == given.port
        assert (given.log_format, given.archive_layout) == ("json", "packed")
        assert (given.tail_max_bytes, given.compact_enabled) == (4_000_000_000, False)
    assert {
        name
        for name in SERVICES
        for mount in container(found["Deployment", f"t-{name}"])["volumeMounts"]
        if mount["name"] == "hot" and not mount["readOnly"]
    } == {"sealer", "replicator", "pruner"}
    assert found["Job", "t-init"]["metadata"]["annotations"]["helm.sh/hook"] == "pre-install,pre-upgrade"
    policy_pass = found["CronJob", "t-policy-pass"]["spec"]["jobTemplate"]
    assert container(policy_pass)["args"] == ["run", "expirer", "--once"]
    assert settings(found["Deployment", "t-importer"]).ingest_url == "http://t-ingest:8421"


def test_pod_labels_reach_every_pod_as_text_and_leave_the_selectors_alone(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("defaults: {podLabels: {azure.workload.identity/use: true, app.kubernetes.io/name: x}}")
    found = rendered("--set", EVERYTHING, "--values", values)
    workloads = [each["spec"] for (kind, _), each in found.items() if kind in ("Deployment", "Job")]
    workloads.append(found["CronJob", "t-policy-pass"]["spec"]["jobTemplate"]["spec"])
    assert len(workloads) == len(SERVICES) + 3
    for workload in workloads:
        labels = workload["template"]["metadata"]["labels"]
        assert labels.pop("azure.workload.identity/use") == "true"
        assert labels["app.kubernetes.io/name"] == "ebbtide"
        assert workload.get("selector", {"matchLabels": labels}) == {"matchLabels": labels}


def test_the_alert_for_a_dead_service_fires_for_the_charts_pods(tmp_path):
    found = rendered("--set", "hot.url=s3://hot")

    def up(service, pod, values):
        """Labelled as Prometheus's usual job for annotated pods does it."""
        labels = found["Deployment", f"t-{service}"]["spec"]["template"]["metadata"]["labels"]
        labels = labels | {"job": "kubernetes-pods", "namespace": "logs", "instance": pod}
        pairs = ",".join(f'{re.sub("[./]", "_", name)}="{value}"' for name, value in labels.items())
        return {"series": f"up{{{pairs}}}", "values": values}

    series = [
        up("sealer", "crashing", "1x5 0x30"),
        up("pruner", "evicted", "1x5 stale"),
        up("api", "replaced", "1x5 stale"),
        up("api", "successor", "_x7 1x30"),
        {"series": 'up{job="kubernetes-pods",app_kubernetes_io_name="other"}', "values": "0x30"},
    ]
    firing = [{"labels": f'{{app_kubernetes_io_component="{n}"}}', "value": 1} for n in ("sealer", "pruner")]
    query = 'count by (app_kubernetes_io_component) (ALERTS{alertstate="firing"})'
    case = {"interval": "1m", "input_series": series}
    case["promql_expr_test"] = [{"expr": query, "eval_time": "15m", "exp_samples": firing}]
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(DEPLOY / "prometheus/rules.yml")], "tests": [case]})
    )
    assert "SUCCESS" in output(program("promtool"), "test", "rules", tmp_path / "test.yml")


def test_compose_and_the_tests_pin_one_s3_server_that_is_still_published():
    services = compose_services()
    assert services["s3"]["image"] == services["buckets"]["image"] == s3.IMAGE
    assert re.fullmatch(r"(?!minio/).*:RELEASE\.[-\dTZ]+", s3.IMAGE)


def test_chart_tells_the_replicator_where_the_archive_is():
    found = rendered("--set", "hot.url=s3://hot,settings.ARCHIVE_URL=s3://cold")
    assert settings(found["Deployment", "t-replicator"]).archive_url.bucket == "cold"


def test_chart_with_a_hot_bucket_mounts_no_claim_and_adds_nothing_optional():
    found = rendered("--set", "hot.url=s3://hot")
    assert settings(found["Deployment", "t-sealer"]).hot_url.bucket == "hot"
    assert "persistentVolumeClaim" not in json.dumps(list(found.values()))
    assert not {("CronJob", "t-policy-pass"), ("Deployment", "t-importer")} & set(found)
    assert ("Deployment", "t-collector") not in found


def test_chart_runs_the_collector_when_it_has_a_sources_file():
    collector = rendered("--set", "hot.url=s3://hot,sourcesConfigMap=mine")["Deployment", "t-collector"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container(collector)["volumeMounts"]}
    assert str(settings(collector).sources_file) == f"{mounts['sources']}/sources.yaml"
    volumes = collector["spec"]["template"]["spec"]["volumes"]
    assert {"name": "sources", "configMap": {"name": "mine"}} in volumes
    for place in ("settings", "services.collector.settings"):
        found = rendered("--set", f"hot.url=s3://hot,{place}.SOURCES_FILE=/etc/ebbtide/secrets/s.yaml")
        assert settings(found["Deployment", "t-collector"]).sources_file.name == "s.yaml"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("image.tag=1", "exactly one of"),
        (f"{EVERYTHING},hot.url=s3://hot", "exactly one of"),
        (f"{EVERYTHING},importer.source=postgresql://me:secret@engine/db", "PGPASSWORD"),
    ],
)
def test_chart_refuses_values_that_cannot_work(values, complaint):
    command = [program("helm"), "template", CHART, "--set", values]
    assert complaint in subprocess.run(command, capture_output=True, text=True).stderr
