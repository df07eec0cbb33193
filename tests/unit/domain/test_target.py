import pytest

from ebbtide.domain.parts import PartInfo
from ebbtide.domain.reasons import Rules
from ebbtide.domain.target import UNMET, Relief, allowed_bytes, headroom, plan_relief

RULES = Rules(archive_enabled=True, prune_enabled=True, due_before=100)
WAITING = {"waiting_bytes": 400, "latest_end": 200}


def part(age, **fields):
    sizes = {"size_bytes": 100, "raw_bytes": 400, "record_count": 1}
    return PartInfo(
        name=f"p{age}", min_sequence=age, max_sequence=age, oldest_received_at=age, **sizes, **fields
    )


def plan(parts, excess, evictable=(), soon=(), rules=RULES):
    return plan_relief(parts, excess, rules, {p.name for p in evictable}, {p.name for p in soon})


@pytest.mark.parametrize(
    ("target", "percent", "volume", "expected"),
    [
        (None, None, (1000, 50), None),
        (500, None, None, 500),
        (None, 10, None, None),
        (None, 10, (1000, 50), 250),
        (200, 10, (1000, 50), 200),
        (500, 10, (1000, 50), 250),
    ],
)
def test_the_stricter_of_target_and_free_space_holds(target, percent, volume, expected):
    assert allowed_bytes(300, target, percent, volume) == expected


def test_headroom_is_what_was_just_sealed_up_to_half_the_target():
    parts = [part(1, tail_last=1, created_at=1), part(2, tail_last=2, created_at=9), part(3, created_at=9)]
    assert [headroom(parts, allowed, 5) for allowed in (1000, 100, -100)] == [100, 50, 0]


def test_nothing_is_done_within_the_target():
    parts = [part(1, **WAITING), part(2, running_bytes=400)]
    assert plan(parts, 0, parts) == plan(parts, -5) == Relief()


def test_the_oldest_parts_are_evicted_and_no_more_than_needed():
    parts = [part(n, **WAITING) for n in range(5)]
    assert plan(parts[::-1], 150, parts) == Relief(evict=parts[:2])


def test_eviction_of_a_newer_part_comes_before_archiving_an_older_one_early():
    parts = [part(n, **WAITING) for n in range(4)]
    assert plan(parts, 100, parts[3:]) == Relief(evict=parts[3:])
    assert plan(parts, 250, parts[3:]) == Relief(evict=parts[3:], hurry=parts[:2])


def test_bytes_that_are_going_anyway_count_first():
    kept = part(4, **WAITING)
    parts = [part(1), part(2, state="pruned"), part(3, evicted_to="r", running_bytes=400), kept]
    assert plan(parts, 300, [kept]) == Relief()
    assert plan(parts, 301, [kept]) == Relief(evict=[kept])


def test_a_part_that_is_about_to_be_replicated_is_neither_evicted_nor_hurried():
    parts = [part(1, **WAITING)]
    assert plan(parts, 100, soon=parts) == Relief()


@pytest.mark.parametrize(
    ("fields", "obstacle"),
    [
        ({"running_bytes": 400}, "running"),
        ({"failing_bytes": 400}, "archive_failing"),
        ({"refusal": "unreadable"}, "unreadable"),
        ({"state": "set_aside"}, "other_files"),
    ],
)
def test_an_only_copy_stays_and_is_named_as_the_obstacle(fields, obstacle):
    assert plan([part(1, **fields)], 60) == Relief(obstacle=obstacle, shortfall_bytes=60)
    assert obstacle in UNMET


def test_with_pruning_off_nothing_is_given_up():
    parts = [part(1, **WAITING)]
    relief = plan(parts, 60, parts, rules=Rules(True, False, 100))
    assert relief == Relief(obstacle="prune_disabled", shortfall_bytes=60)
