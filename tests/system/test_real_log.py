"""A real event log goes in, is archived and pruned, and reads back whole."""

import csv
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ebbtide.stores.urls import parse_store_url

HELPDESK = Path(__file__).parents[3] / "shared/data/csv/helpdesk.csv"
COLUMNS = (
    "--execution-column CaseID --type-column ActivityID --time-column CompleteTimestamp --completed-on 6"
)

pytestmark = [pytest.mark.skipif(not HELPDESK.exists(), reason="no real logs"), pytest.mark.timeout(600)]


def import_and_drain(up):
    up.cli("import", HELPDESK, *COLUMNS.split())

    def drained():
        status = up.api.get("/api/status").json()
        return status["floor"]["state"] == "fully_archived" and status["hot"]["parts"] == 0 and status

    status = up.wait_for(drained, timeout=400)
    assert status["executions"] == {"total": 3804, "running": 0, "archived": 3804}
    assert {path.name for path in (up.data_dir / "hot").rglob("*") if path.is_file()} == {
        "ebbtide.json",
        "sealed-0.json",
        "pruned-0.json",
    }
    return status


def check_every_event(up, read_object):
    with HELPDESK.open(newline="") as file:
        rows = list(csv.DictReader(file))

    def records_of(case):
        page = up.api.get(f"/api/executions/{case}/events").json()
        assert (page["source"], page["next"]) == ("archive", None)
        manifest = json.loads(read_object(f"execution_id={case}/manifest.json"))
        for segment in manifest["segments"]:
            assert hashlib.sha256(read_object(segment["data_key"])).hexdigest() == segment["data_sha256"]
        assert manifest["record_count"] == len(page["records"])
        return page["records"]

    with ThreadPoolExecutor(4) as pool:
        records = [r for found in pool.map(records_of, {row["CaseID"] for row in rows}) for r in found]
    assert len(records) == 13_710
    assert [record["body"] for record in sorted(records, key=lambda r: r["global_sequence"])] == rows


def test_the_helpdesk_log_ends_in_a_directory_and_a_second_import_adds_nothing(system):
    up = system("--archive", "--prune", prune_grace_secs=0.2)
    archive = up.data_dir / "archive"
    first = import_and_drain(up)
    objects = sorted(archive.glob("execution_id=*/events-*"))
    assert len(list(archive.glob("execution_id=*/manifest.json"))) == 3804

    second = import_and_drain(up)

    assert second["floor"]["sequence"] > first["floor"]["sequence"]
    assert sorted(archive.glob("execution_id=*/events-*")) == objects
    check_every_event(up, lambda key: (archive / key).read_bytes())


def test_the_helpdesk_log_ends_on_s3_with_the_views_on_postgresql(system, s3_server, s3_url, postgres_url):
    up = system("--archive", "--prune", prune_grace_secs=0.2, archive_url=s3_url, database_url=postgres_url)
    import_and_drain(up)
    url = parse_store_url(s3_url)

    def read_object(key):
        return s3_server.client.get_object(Bucket=url.bucket, Key=f"{url.prefix}/{key}")["Body"].read()

    check_every_event(up, read_object)
