from ebbtide.domain.floor import next_floor
from ebbtide.domain.parts import PartInfo


def part(first, record_count=1):
    return PartInfo(
        name="p", size_bytes=1, raw_bytes=1, record_count=record_count, min_sequence=first, max_sequence=first
    )


def test_an_empty_log_and_a_fully_archived_one_differ():
    assert next_floor(0, 0, []) == 0
    assert next_floor(0, 3, []) == 4 * 1024


def test_the_lowest_remaining_record_holds_the_floor():
    assert next_floor(0, 9, [part(5000), part(2050), part(0, record_count=0)]) == 2050


def test_the_floor_never_falls():
    assert next_floor(9000, 3, [part(2050)]) == next_floor(9000, 3, []) == next_floor(9000, 0, []) == 9000
