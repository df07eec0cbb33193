from dataclasses import replace
from itertools import count
from random import Random

import pytest

from ebbtide.domain.compaction import (
    Bounds,
    carried_bytes,
    is_worth_keeping,
    plan_compaction,
    plan_eagerly,
    plan_rewrite,
)
from ebbtide.domain.parts import PartInfo

BOUNDS = Bounds(max_parts=20, max_bytes=2**28, due_before=100)
MIB = 2**20


def part(number, raw=800, **fields):
    known = {"size_bytes": raw // 4, "record_count": 1, "running_bytes": raw} | fields
    return PartInfo(name=f"p{number}", raw_bytes=raw, min_sequence=number, max_sequence=number, **known)


def test_a_mostly_archived_part_is_rewritten_and_a_mostly_needed_one_is_not():
    wasteful = part(1, running_bytes=100)
    assert plan_compaction([wasteful, part(2, running_bytes=750), part(3)], BOUNDS) == [wasteful]


def test_a_part_that_is_about_to_go_whole_is_not_rewritten():
    archived = [part(n, running_bytes=0) for n in range(30)]
    due = [part(n, running_bytes=0, waiting_bytes=100, latest_end=50) for n in range(30, 60)]
    assert plan_compaction(archived + due, BOUNDS) == []


def test_a_rewrite_waits_for_the_archiver_to_finish_what_is_due():
    assert plan_compaction([part(1, running_bytes=10, waiting_bytes=10, latest_end=50)], BOUNDS) == []


def test_only_a_pressed_volume_rewrites_for_less_than_half_while_more_is_to_come():
    parts = [part(1, running_bytes=0, waiting_bytes=600, latest_end=200)]
    assert plan_compaction(parts, BOUNDS) == []
    assert plan_compaction(parts, replace(BOUNDS, pressed=True)) == parts


@pytest.mark.parametrize(
    ("bound", "expected"),
    [
        ({"max_parts": 3}, 3),
        ({"max_bytes": 1000}, 5),
        ({"max_bytes": 199}, 0),
        ({"max_output_bytes": 100}, 4),
    ],
)
def test_a_plan_takes_the_oldest_parts_that_fit_its_bounds(bound, expected):
    parts = [part(n, running_bytes=100) for n in range(30)]
    assert plan_compaction(parts[::-1], replace(BOUNDS, **bound)) == parts[:expected]


def test_a_plan_stays_small_enough_for_memory_whatever_the_settings_allow():
    parts = [part(n, 40 * MIB, running_bytes=MIB) for n in range(20)]
    assert 0 < sum(p.size_bytes for p in plan_compaction(parts, BOUNDS)) <= 32 * MIB


def test_merging_does_not_bring_evicted_parts_back():
    assert plan_compaction([part(n, evicted_to="r", local=False) for n in range(30)], BOUNDS) == []


def test_a_result_must_reduce_parts_or_bytes():
    assert is_worth_keeping([part(1), part(2)], 10_000)
    assert is_worth_keeping([part(1)], 199)
    assert not is_worth_keeping([part(1)], 200)


@pytest.mark.parametrize(
    ("contents", "rewritten"),
    [
        ({"running_bytes": 700}, True),
        ({"running_bytes": 701}, False),
        ({"failing_bytes": 700}, True),
        ({"waiting_bytes": 400, "latest_end": 101}, True),
        ({"waiting_bytes": 401, "latest_end": 101}, False),
        ({"running_bytes": 400, "waiting_bytes": 1, "latest_end": 101}, False),
        ({"running_bytes": 1, "waiting_bytes": 1, "latest_end": 100}, False),
        ({"running_bytes": 1, "size_bytes": BOUNDS.max_bytes}, True),
        ({"running_bytes": 1, "size_bytes": BOUNDS.max_bytes + 1}, False),
    ],
    ids=str,
)
def test_a_rewrite_must_drop_an_eighth_or_half_while_more_is_to_come(contents, rewritten):
    parts = [part(1, **{"running_bytes": 0} | contents)]
    assert plan_compaction(parts, BOUNDS) == (parts if rewritten else [])


@pytest.mark.parametrize(
    ("half", "one_more"),
    [
        ({"size_bytes": 16 * MIB}, "size_bytes"),
        ({"size_bytes": 1, "running_bytes": 16 * MIB}, "running_bytes"),
        ({"size_bytes": 1, "execution_count": 10_000}, "execution_count"),
    ],
    ids=str,
)
def test_a_plan_reads_32_mib_carries_32_mib_and_names_20_000_executions_at_most(half, one_more):
    half = {"raw": 100 * MIB, "running_bytes": 1} | half
    first, second, larger = part(1, **half), part(2, **half), part(2, **half | {one_more: half[one_more] + 1})
    assert plan_compaction([first, second], BOUNDS) == [first, second]
    assert plan_compaction([first, larger], BOUNDS) == [first]


@pytest.mark.parametrize(
    ("count", "each", "merged"),
    [
        (15, {}, 0),
        (16, {}, 16),
        (16, {"raw": 2 * MIB - 1}, 16),
        (16, {"raw": 2 * MIB}, 0),
        (16, {"execution_count": 1999}, 10),
        (16, {"execution_count": 2000}, 0),
        (16, {"running_bytes": 0, "waiting_bytes": 800, "latest_end": 101}, 16),
        (16, {"running_bytes": 0, "waiting_bytes": 800, "latest_end": 100}, 0),
    ],
    ids=str,
)
def test_sixteen_small_parts_that_stay_are_merged(count, each, merged):
    parts = [part(n, **each) for n in range(count)]
    assert plan_compaction(parts[::-1], BOUNDS) == parts[:merged]


@pytest.mark.parametrize(
    ("sizes", "merged"),
    [
        ([500, 300], [500, 300]),
        ([501, 300], []),
        ([500, 350, 350], [500, 350, 350]),
        ([501, 350, 350], [350, 350]),
        ([500, 200, 250, 250], [500, 200, 250, 250]),
        ([501, 200, 250, 250], [200, 250, 250]),
    ],
    ids=str,
)
def test_a_merge_takes_the_smallest_and_leaves_out_a_part_that_it_would_barely_grow(sizes, merged):
    parts = [part(n, raw) for n, raw in enumerate([MIB] * 16 + sizes)]
    plan = plan_compaction(parts, replace(BOUNDS, max_parts=len(sizes)))
    assert [each.raw_bytes for each in plan] == merged


@pytest.mark.parametrize(
    ("parts", "chosen"),
    [
        ([part(1)], []),
        ([part(2), part(1), part(3, 2 * MIB)], [1, 2]),
        ([part(1), part(2), part(4, running_bytes=799), part(3, running_bytes=799)], [3, 4]),
        ([part(1, running_bytes=0)], []),
        ([part(1, running_bytes=1, size_bytes=BOUNDS.max_bytes)], [1]),
        ([part(1, running_bytes=1, size_bytes=BOUNDS.max_bytes + 1)], []),
    ],
)
def test_an_operator_gets_any_gain_in_bytes_first_and_then_any_in_parts(parts, chosen):
    assert [each.min_sequence for each in plan_eagerly(parts, BOUNDS)] == chosen


def test_removed_records_beside_needed_ones_are_rewritten_a_part_at_a_time_oldest_first():
    spared = [part(1), part(2, running_bytes=0, removed_bytes=800)]
    older, newer = (part(n, running_bytes=799, removed_bytes=1) for n in (3, 4))
    assert plan_rewrite([*spared, newer, older]) == [older]
    assert plan_rewrite(spared) == []


@pytest.mark.parametrize(
    ("raw", "needed", "carried"), [(800, 400, 45), (800, 100, 11), (1, 1, 90), (0, 0, 0)]
)
def test_needed_records_take_their_share_of_the_file_in_whole_bytes(raw, needed, carried):
    assert carried_bytes(part(1, raw, running_bytes=needed, size_bytes=90)) == carried


class Shard:
    """Parts as lists of (bytes, the tick at which they end), archived a window later."""

    def __init__(self, window, **bounds):
        self.window, self.bounds = window, bounds
        self.contents, self.numbers = {}, count()
        self.ingested = self.rewritten = 0

    def seal(self, pieces):
        self.contents[next(self.numbers)] = pieces
        self.ingested += sum(size for size, _ in pieces)

    def live(self, now):
        for number, pieces in self.contents.items():
            waiting = [(size, end) for size, end in pieces if now - self.window < end <= now]
            yield part(
                number,
                sum(size for size, _ in pieces),
                running_bytes=sum(size for size, end in pieces if end > now),
                waiting_bytes=sum(size for size, _ in waiting),
                latest_end=max((end for _, end in waiting), default=None),
            )

    def settle(self, now):
        due = now - self.window
        self.contents = {n: p for n, p in self.contents.items() if any(end > due for _, end in p)}
        for _ in range(len(self.contents) * 2 + 1):
            plan = plan_compaction(list(self.live(now)), replace(BOUNDS, due_before=due, **self.bounds))
            if not plan:
                return
            kept = [piece for p in plan for piece in self.contents.pop(p.min_sequence) if piece[1] > due]
            self.contents[next(self.numbers)] = kept
            self.rewritten += sum(size for size, _ in kept)
        raise AssertionError("the planner never comes to rest")


@pytest.mark.parametrize("seed", range(12))
def test_steady_load_rewrites_under_five_times_its_bytes_and_idleness_rewrites_nothing(seed):
    random = Random(seed)
    shard = Shard(window=random.choice([5, 50, 200]), max_parts=random.choice([10, 20, 50]))
    scale, stuck = random.choice([100, 10_000, 300_000]), random.choice([0, 0.02, 0.3])
    for now in range(400):
        ends = [10**9 if random.random() < stuck else now + random.randrange(30) for _ in range(3)]
        shard.seal([(random.randint(scale, 4 * scale), end) for end in ends])
        shard.settle(now)
        assert sum(p.raw_bytes < 2 * MIB for p in shard.live(now)) < 20
    assert shard.rewritten < 5 * shard.ingested
    shard.settle(10_000)
    assert all(p.running_bytes * 8 > p.raw_bytes * 7 for p in shard.live(10_000))
    before = shard.rewritten
    shard.settle(1_000_000)
    assert shard.rewritten == before


@pytest.mark.parametrize("max_parts", [2, 3, 20])
def test_a_thousand_tiny_parts_that_come_one_by_one_stay_under_twenty(max_parts):
    shard = Shard(window=1, max_parts=max_parts)
    for _ in range(1000):
        shard.seal([(800, 10**9)])
        shard.settle(0)
        shard.contents = {n: [(sum(s for s, _ in p), 10**9)] for n, p in shard.contents.items()}
    assert len(shard.contents) < 20
    assert shard.rewritten < (5 if max_parts == 20 else 11) * shard.ingested
