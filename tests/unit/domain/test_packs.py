import dataclasses
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ebbtide.domain.packs import (
    CUT_EXECUTIONS,
    MAX_RAW_BYTES,
    MAX_ROWS,
    MAX_STORED_BYTES,
    PackRow,
    PackSize,
    Waiting,
    chain,
    fitting,
    plan_merge,
    wait_before_cut,
)

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def row(after, through, *, last=True, at=0, pack="p"):
    """It holds every sequence that it covers."""
    return PackRow(
        execution_id="a",
        after=after,
        covered_through=through,
        last=last,
        archived_at=at,
        record_count=through - after,
        min_sequence=after + 1,
        max_sequence=through,
        pack=pack,
    )


@st.composite
def rows(draw):
    after = draw(st.integers(0, 5))
    return row(after, after + draw(st.integers(1, 3)), last=draw(st.booleans()), at=draw(st.integers(0, 2)))


@SEEDED
@given(st.lists(rows(), max_size=10), st.integers(0, 4), st.randoms(use_true_random=False))
def test_a_chain_is_the_longest_history_without_a_gap_or_a_repeat_or_else_is_refused(found, removed, random):
    reach = max((r.covered_through for r in found if r.last and r.covered_through > removed), default=0)
    reachable = set(range(removed + 1))
    for each in sorted(found, key=lambda r: r.after):
        reachable |= {each.covered_through} if each.after in reachable else set()
    whole = any(r.last and r.covered_through == reach and r.after in reachable for r in found)

    history = chain(found, removed)
    if not reach:
        assert history == []
    elif not whole:
        assert history is None
    else:
        assert history[0].after <= removed < history[0].covered_through
        assert all(a.covered_through == b.after for a, b in pairwise(history))
        assert (history[-1].covered_through, history[-1].last) == (reach, True)
    assert (chain(random.sample(found * 2, 2 * len(found)), removed) is None) == (history is None)


def test_the_later_of_two_copies_wins_and_a_pack_wins_over_an_object():
    old, healed, later = row(0, 4, at=1, pack="z"), row(0, 4, at=2, pack="a"), row(4, 6)
    assert chain([healed, old, later], 0) == [healed, later]
    assert chain([replace(healed, pack=""), old], 0) == [old]


def test_of_two_rows_that_lead_on_a_pack_wins_and_then_the_later_however_far_each_covers():
    short, rest = row(0, 4, at=2), row(4, 12)
    padded = replace(short, covered_through=9)
    assert chain([short, replace(padded, archived_at=1), rest], 0) == [short, rest]
    assert chain([short, replace(padded, archived_at=3, pack=""), rest], 0) == [short, rest]


def test_a_row_without_records_does_not_lead_to_one_that_begins_where_it_does():
    empty = replace(row(4, 6, at=1), record_count=0, min_sequence=0, max_sequence=0)
    assert chain([row(0, 4), empty, row(4, 12)], 0) == [row(0, 4), row(4, 12)]


def test_a_row_has_something_removed_from_its_first_record_on_or_if_it_has_none_from_its_end():
    empty = replace(row(0, 2), record_count=0, min_sequence=0, max_sequence=0)
    assert [row(0, 3).has_removed(through) for through in range(3)] == [False, True, True]
    assert [empty.has_removed(through) for through in range(3)] == [False, False, True]


def test_a_row_that_covers_further_only_by_repeats_still_leads_on():
    padded = replace(row(0, 9), max_sequence=4, record_count=4)
    assert chain([padded, row(4, 12)], 0) == [padded, row(4, 12)]
    assert chain([padded, row(3, 12)], 0) is None


@pytest.mark.parametrize(
    ("waiting", "wait"),
    [
        (Waiting(1, 1, 100, False), 60),
        (Waiting(1, 1, 70, False), 30),
        (Waiting(1, 1, 0, False), 0),
        (Waiting(1, 1, 9999, False), 60),
        (Waiting(1, 1, 100, True), 0),
        (Waiting(CUT_EXECUTIONS, 1, 100, False), 0),
        (Waiting(1, MAX_RAW_BYTES, 100, False), 0),
        (Waiting(CUT_EXECUTIONS - 1, MAX_RAW_BYTES - 1, 100, False), 60),
    ],
)
def test_a_pack_fills_until_it_is_full_urgent_or_has_waited(waiting, wait):
    assert wait_before_cut(waiting, now=100, longest=60) == wait


def test_a_pack_takes_what_fits_and_at_least_one():
    assert fitting([MAX_RAW_BYTES - 1, 1, 1]) == 2
    assert fitting([MAX_RAW_BYTES + 1, 1]) == 1


@SEEDED
@given(st.lists(st.sampled_from([1, 2, 30, 900, MAX_ROWS // 3]), max_size=45))
def test_a_merge_is_of_neighbours_fits_a_pack_and_grows_each_fourfold(sizes):
    packs = [PackSize(f"{99 - n}", n, size, size * 5000, size * 2000) for n, size in enumerate(sizes)]
    names = plan_merge(packs[::-1])
    chosen = [pack for pack in packs if pack.name in names]
    assert all(b.first_archived_at == a.first_archived_at + 1 for a, b in pairwise(chosen))
    assert sum(p.rows for p in chosen) <= MAX_ROWS
    assert sum(p.stored_bytes for p in chosen) <= MAX_STORED_BYTES
    assert all(4 * pack.raw_bytes <= sum(p.raw_bytes for p in chosen) <= MAX_RAW_BYTES for pack in chosen)


def small(count):
    return [PackSize(str(n), n, 1, 1, 1) for n in range(count)]


@pytest.mark.parametrize(("count", "merged"), [(7, 0), (8, 8), (33, 32)])
def test_a_merge_takes_from_8_to_32_packs(count, merged):
    assert plan_merge(small(count)) == [str(n) for n in range(merged)]


@pytest.mark.parametrize(
    ("measure", "most"),
    [("rows", MAX_ROWS), ("raw_bytes", MAX_RAW_BYTES), ("stored_bytes", MAX_STORED_BYTES)],
)
def test_a_merge_may_just_fill_a_pack(measure, most):
    packs = [dataclasses.replace(pack, **{measure: most // 8}) for pack in small(8)]
    assert plan_merge([*packs, small(9)[-1]]) == [pack.name for pack in packs]


@pytest.mark.parametrize(("count", "merged"), [(9, 0), (10, 10)])
def test_fourfold_growth_is_just_enough(count, merged):
    packs = small(count)
    packs[4] = dataclasses.replace(packs[4], raw_bytes=3)
    assert len(plan_merge(packs)) == merged


def test_a_quiet_system_keeps_few_packs_and_rewrites_a_record_a_few_times():
    packs, rewritten = [], 0
    for n in range(1000):
        packs.append(PackSize(str(n), n, 1, 100, 50))
        while names := plan_merge(packs):
            old = [pack for pack in packs if pack.name in names]
            size = sum(pack.rows for pack in old)
            packs = [pack for pack in packs if pack not in old]
            packs.append(
                PackSize(f"{n}+{size}", min(p.first_archived_at for p in old), size, size * 100, size * 50)
            )
            rewritten += size
    assert (len(packs) < 32, rewritten < 5 * 1000) == (True, True)
