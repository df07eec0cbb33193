import pytest

from ebbtide.domain.destruction import (
    FileEvidence,
    announcement_lost,
    is_only_a_tombstone,
    judge_file,
    keeps_history,
    rows_not_carried,
    trim_point,
)
from ebbtide.domain.gate import Refusal, RefusalReason
from ebbtide.domain.packs import PackRow
from ebbtide.domain.records import END_OF_LOG
from tests.support.scene import Store


def manifest(*segments, **options):
    return Store("archive").put_history("a", *segments, **options)


@pytest.mark.parametrize("released", [True, False])
@pytest.mark.parametrize("whole", [True, False])
def test_a_file_goes_if_its_records_are_elsewhere_and_it_is_whole_or_released(whole, released):
    refusal = Refusal(RefusalReason.NOT_DURABLE, "why")
    assert judge_file(FileEvidence(refusal, whole, released)) == refusal
    assert judge_file(FileEvidence(whole=whole, released=released)).reason == "unreadable"
    assert (judge_file(FileEvidence(None, whole, released)) is None) == (whole or released)


def test_a_file_of_which_nothing_is_known_counts_as_damaged():
    refusal = judge_file(FileEvidence(None))
    assert refusal.reason == "unreadable" and "damaged" in refusal.detail.lower()


def test_an_announcement_lost_only_if_its_own_turn_went_to_another():
    assert announcement_lost("p", 4, 4, ["q"])
    assert not announcement_lost("p", 4, 4, ["q", "p"])
    assert not announcement_lost("p", 4, 7, ["q"])


@pytest.mark.parametrize(
    ("first", "proved", "at_most", "point"),
    [
        (5, [], 99, 4),
        (5, [(6, 9)], 99, 4),
        (5, [(1, 3)], 99, 4),
        (5, [(5, 5)], 99, 5),
        (5, [(21, 30), (8, 10), (1, 7)], 99, 10),
        (5, [(1, 10)], 7, 7),
    ],
)
def test_a_trim_ends_at_the_first_message_without_proof(first, proved, at_most, point):
    assert trim_point(first, proved, at_most) == point


def test_a_manifest_may_forget_only_the_segments_under_its_tombstone():
    old = manifest([1, 2], [3])
    for new in (old, manifest([1, 2], [3], [4]), manifest([3], removed_through=2)):
        assert keeps_history(old, new)
    assert not keeps_history(old, manifest([3], removed_through=1))
    assert not keeps_history(manifest([3], covered_through=4), manifest([3]))
    assert not keeps_history(manifest([3], removed_through=2), manifest([3], removed_through=1))


def test_a_tombstone_stands_alone_only_if_nothing_came_after_it():
    assert is_only_a_tombstone(manifest(removed_through=5), 5)
    assert not is_only_a_tombstone(manifest(removed_through=6), 5)
    assert not is_only_a_tombstone(manifest(removed_through=END_OF_LOG), END_OF_LOG)
    assert not is_only_a_tombstone(manifest(removed_through=5, covered_through=6), 5)
    assert not is_only_a_tombstone(manifest([6], removed_through=5, covered_through=5), 5)


def test_a_packs_row_may_go_only_if_it_is_removed_or_carried_with_its_digest():
    def row(execution_id, through, sha256="same"):
        known = {"after": 0, "last": True, "archived_at": 0, "sha256": sha256}
        return PackRow(execution_id=execution_id, covered_through=through, **known)

    needed = [row("changed", 2), row("later", 6), row("first", 1)]
    rows, carried = (
        [row("carried", 2), row("removed", 5), *needed],
        [row("carried", 2), row("changed", 2, "other")],
    )
    assert rows_not_carried(rows, carried, {"removed": 5, "later": 5}) == needed
