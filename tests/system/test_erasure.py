"""Erasing an execution with the commands that an operator has."""

import json

import pytest

from ebbtide import Client
from tests.services.pipeline.traces import holders, marked
from tests.support.rig import event, execution


@pytest.mark.slow
def test_an_erasure_is_confirmed_shown_while_pending_and_audited(system, tmp_path):
    up = system(
        archive_enabled=True,
        prune_enabled=True,
        expire_enabled=True,
        replica_urls=f"file://{tmp_path}/replica?domain=other",
        seal_max_age_secs="off",
        compact_enabled=False,
        prune_grace_secs=0.1,
        prune_interval_secs=0.5,
    )
    (events, marker), child = marked("x"), execution("child", parent_id="x")

    def status():
        return up.api.get("/api/status").json()

    up.ingest.post("/api/events", json=[*events, *child, event("open")]).raise_for_status()
    up.cli("seal")
    up.wait_for(lambda: status()["executions"]["archived"] == 2 and holders(marker, tmp_path))
    up.ingest.post("/api/events", json=[event("x", "late", body=marker)]).raise_for_status()
    assert {path.relative_to(up.data_dir).parts[0] for path in holders(marker, up.data_dir)} == {
        *("archive", "hot", "nats")
    }
    unasked = up.cli("erase", "x", "--reason", "asked to", check=False)
    assert (unasked.returncode, "--yes" in unasked.stderr) == (2, True)
    up.pause("pruner")

    erased = up.cli("erase", "x", "--reason", "asked to", "--by", "ada", "--yes").stdout

    assert "reads now answer 410" in erased
    assert "child points to it" in erased
    for route in ("executions/x", "executions/x/events", "archive/executions/x"):
        assert up.api.get(f"/api/{route}").status_code == 410
    up.wait_for(lambda: "parts" in status()["expiry"]["removals"][0]["remaining"])
    shown = up.cli("status").stdout
    assert "x (erased) is left in parts: parts/" in shown
    up.resume("pruner")
    up.wait_for(lambda: not status()["expiry"]["pending_removals"], what="the erasure to complete")
    assert holders(marker, up.data_dir, tmp_path) == []
    assert marker not in up.logs
    records = up.api.get("/api/executions/child/events").json()["records"]
    assert [record["body"] for record in records] == [each["body"] for each in child]
    audited = up.cli("audit", "x").stdout
    assert "erasure  x  by ada: asked to" in audited
    assert json.loads(up.cli("audit", "--json").stdout.splitlines()[0])["pointed_to_by"] == ["child"]
    print(erased, shown, audited)


@pytest.mark.slow
def test_a_customer_is_erased_by_label_and_certified(system, tmp_path):
    up = system(
        archive_enabled=True,
        prune_enabled=True,
        expire_enabled=True,
        archive_layout="packed",
        seal_max_age_secs="off",
        prune_grace_secs=0.1,
        prune_interval_secs=0.5,
        api_tokens="s3cret:ingest+read+list+govern:legal",
        token="s3cret",
    )
    by_label = ("erase", "--label", "customer:bolt", "--reason", "request 9")
    addresses = {"api_url": up.endpoints["api"], "ingest_url": up.endpoints["ingest"]}
    with Client(**addresses, token="s3cret") as client:
        for name in ("b1", "b2", "held"):
            client.append(execution(name, labels={"customer": "bolt"}))
        client.append(execution("task", parent_id="b1") + execution("other") + execution("listed"))
        client.place_hold(execution_id="held", reason="case 7")

        planned = up.cli(*by_label, "--descendants", "--dry-run", check=False)
        assert planned.returncode == 1
        assert planned.stdout.splitlines() == [
            *("erase  b1", "erase  b2", "erase  task"),
            "skip   held: a hold on execution 'held', by token legal, forbids it: case 7",
            "3 executions to erase; 1 to skip.",
        ]
        assert up.cli(*by_label, check=False).returncode == 2
        assert "nothing was erased" in up.cli(*by_label, "--expect", 3, check=False).stderr
        assert list(client.erasures()) == []
        erased = up.cli(*by_label, "--descendants", "--expect", 3, check=False)
        assert (erased.returncode, "Erased 3 executions" in erased.stdout) == (1, True)
        from_file = ("erase", "--ids-from", "-", "--reason", "request 10", "--yes")
        assert (
            "1 execution to erase; 1 erased already" in up.cli(*from_file, input="b1\r\nlisted \r\n").stdout
        )
        assert sorted(each["execution_id"] for each in client.executions()) == ["held", "other"]
        up.wait_for(lambda: [each["state"] for each in client.erasures()] == ["complete"] * 2)

    request_id, *progress = up.cli("erasures", "--label", "customer:bolt").stdout.splitlines()[0].split()
    assert " ".join(progress) == "complete 3 erased, 1 skipped"
    certificate = up.cli("erasures", request_id, "--certificate").stdout
    for words in ("CERTIFICATE OF ERASURE", "Z  packs\n", "Z  task\n", "  held: a hold", "Backups"):
        assert words in certificate
    audited = up.cli("audit", "--request", request_id).stdout
    assert "every store is free of its 3 executions" in audited
    assert "bolt" not in certificate + audited + up.logs
    print(erased.stdout, certificate, audited)
