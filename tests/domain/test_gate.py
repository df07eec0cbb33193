from dataclasses import replace

import pytest
from msgspec import structs

from ebbtide.domain.gate import Evidence, judge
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
    ("flaw", "reason"),
    [
        ({"unreadable": ""}, "unreadable"),
        ({"damage": ""}, "not_durable"),
        ({"manifest": None}, "not_durable"),
        ({"hot_through": 6}, "not_durable"),
        ({"archived_records": None}, "not_durable"),
        ({"archived_records": 1}, "not_durable"),
        ({"archived_records": 3}, "not_durable"),
        ({"added_records": None}, "not_durable"),
        ({"added_records": 1}, "not_durable"),
        ({"date_reference_matches": False}, "unindexed"),
    ],
    ids=str,
)
def test_any_one_flaw_refuses(flaw, reason):
    assert judge(replace(PROOF, **flaw)).reason == reason


def test_a_tombstone_is_proof_only_for_what_it_covers():
    manifest = structs.replace(MANIFEST, tombstone=Tombstone("expired", 4, ""))
    assert judge(Evidence(4, manifest=manifest)) is None
    assert judge(Evidence(5, manifest=manifest)).reason == "not_durable"
