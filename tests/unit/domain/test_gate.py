from dataclasses import asdict, replace

import pytest
from msgspec import structs

from ebbtide.domain.gate import Evidence, Refusal, judge
from ebbtide.domain.manifest import Manifest, Tombstone

MANIFEST = Manifest(
    execution_id="a",
    status="failed",
    record_count=2,
    min_sequence=1,
    max_sequence=2,
    covered_through=5,
    segments=[],
)
PROOF = Evidence(5, manifest=MANIFEST, archived_records=2, added_records=0, date_reference_matches=True)


def test_full_proof_passes():
    assert judge(PROOF) is None


@pytest.mark.parametrize(
    ("flaw", "reason", "detail"),
    [
        ({"unreadable": ""}, "unreadable", ""),
        ({"unreadable": "timed out", "damage": "cut short"}, "unreadable", "timed out"),
        ({"damage": ""}, "not_durable", ""),
        ({"damage": "cut short"}, "not_durable", "cut short"),
        ({"manifest": None}, "not_durable", "the archive has no manifest"),
        ({"hot_through": 6}, "not_durable", "the manifest covers only through sequence 5"),
        ({"archived_records": None}, "not_durable", "the segments hold None of 2 records"),
        ({"archived_records": 1}, "not_durable", "the segments hold 1 of 2 records"),
        ({"archived_records": 3}, "not_durable", "the segments hold 3 of 2 records"),
        ({"added_records": None}, "not_durable", "the archive lacks None hot records"),
        ({"added_records": 1}, "not_durable", "the archive lacks 1 hot records"),
        (
            {"date_reference_matches": False},
            "unindexed",
            "the date reference is missing or differs from the manifest",
        ),
    ],
    ids=str,
)
def test_any_one_flaw_refuses_and_is_named(flaw, reason, detail):
    assert judge(replace(PROOF, **flaw)) == Refusal(reason, detail)


@pytest.mark.parametrize(
    "omitted", ["manifest", "archived_records", "added_records", "date_reference_matches"]
)
def test_what_was_not_looked_at_does_not_pass(omitted):
    looked_at = {name: value for name, value in asdict(PROOF).items() if name != omitted}
    assert judge(Evidence(**looked_at)) is not None


def test_a_tombstone_is_proof_only_for_what_it_covers():
    manifest = structs.replace(MANIFEST, tombstone=Tombstone("expired", 4, ""))
    assert judge(Evidence(4, manifest=manifest)) is None
    assert judge(Evidence(5, manifest=manifest)).reason == "not_durable"


def test_an_object_in_cold_storage_proves_nothing_until_it_is_restored():
    refusal = judge(Evidence(1, cold="restore it"))
    assert (refusal.reason, refusal.detail) == ("cold_storage", "restore it")
