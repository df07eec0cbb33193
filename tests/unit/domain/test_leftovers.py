from collections import Counter

import pytest

from ebbtide.domain.chunks import Chunk
from ebbtide.domain.leftovers import adds_events, arrival_of, leftovers, renumbered_leftovers
from ebbtide.domain.merge import SequenceConflict
from tests.support.scene import START, record, records


def chunks(*spans):
    def chunk(some):
        async def load():
            return some

        return Chunk(some[0].sequence, some[-1].sequence, load)

    return [chunk(records("a", span)) for span in spans]


async def contents(left):
    return [(c.min_sequence, c.max_sequence, [r.sequence for r in await c.load()]) for c in left]


@pytest.mark.parametrize(
    ("going", "staying", "removed_through", "left"),
    [
        ([[1, 2]], [], 0, [(1, 2, [1, 2])]),
        ([[1, 2]], [], 1, [(1, 2, [2])]),
        ([[1, 2]], [], 2, []),
        ([[0, 1, 2]], [[1], [2, 3]], 0, []),
        ([[1, 2, 3, 4]], [[2, 4]], 0, [(1, 3, [1, 3])]),
        ([[1], [2], [3], [4]], [[1], [4]], 0, [(2, 2, [2]), (3, 3, [3])]),
    ],
)
async def test_what_is_left_is_neither_removed_nor_in_a_part_that_stays(
    going, staying, removed_through, left
):
    assert await contents(await leftovers(chunks(*going), chunks(*staying), removed_through)) == left


async def test_with_nothing_to_compare_nothing_is_read():
    unreadable = [Chunk(1, 2, None)]
    assert await leftovers(unreadable, [], 0) == unreadable


async def test_other_bytes_under_one_sequence_are_no_second_home():
    with pytest.raises(SequenceConflict):
        await leftovers(chunks([1]), chunks([record("a", 1, "other")]), 0)


async def test_a_renumbered_record_stands_in_for_one_equal_event_of_the_same_time():
    going = chunks([record("a", 1, "x"), record("a", 2, "x"), record("a", 3, "y"), record("a", 4, "z")])
    staying = [record("a", 11, "x"), record("a", 13, "y", START + 1), *[record("a", 14, "z")] * 2]
    assert await contents(await renumbered_leftovers(going, Counter(map(arrival_of, staying)))) == [
        (1, 3, [2, 3])
    ]
    assert await contents(await renumbered_leftovers(chunks([1]), Counter())) == [(1, 1, [1])]


@pytest.mark.parametrize(
    ("going", "staying", "adds"),
    [
        ([], [[1]], False),
        ([[1]], [], True),
        ([[1, 2]], [[1], [2, 3]], False),
        ([[1, 2]], [[2]], True),
        ([[1], [2, 3]], [[1, 2]], True),
        ([[1, record("a", 2, "e1")]], [[1]], False),
        ([[1]], [[record("a", 2, "e1")]], True),
    ],
)
async def test_a_file_adds_events_if_it_alone_has_a_record_that_repeats_no_earlier_one(going, staying, adds):
    assert await adds_events(chunks(*going), chunks(*staying)) is adds
