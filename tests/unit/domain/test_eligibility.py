from itertools import product

from ebbtide.domain.eligibility import AT_ONCE, choose_batch, retry_delay, waits_since
from ebbtide.domain.times import SECOND


def test_a_running_execution_is_never_due():
    for archived, behind, damaged in product([False, True], repeat=3):
        assert waits_since(ended_at=None, archived=archived, behind=behind, damaged=damaged) is None


def test_only_the_first_copy_waits_for_the_window():
    assert waits_since(ended_at=0, archived=False, behind=True, damaged=False) == 0
    assert waits_since(ended_at=7, archived=True, behind=True, damaged=False) == AT_ONCE
    assert waits_since(ended_at=7, archived=True, behind=False, damaged=True) == AT_ONCE
    assert waits_since(ended_at=7, archived=True, behind=False, damaged=False) is None


def test_a_batch_is_as_full_as_it_can_be_and_starves_neither_kind():
    for fresh, retries, bound in product([0, 1, 5, 300], [0, 1, 5, 300], [1, 2, 9, 10, 200]):
        batch = choose_batch(["fresh"] * fresh, ["retry"] * retries, bound)
        assert len(batch) == min(bound, fresh + retries)
        assert ("fresh" in batch) == (fresh > 0)
        assert ("retry" in batch) == (retries > 0) or bound == 1


def test_retries_wait_longer_up_to_a_bound():
    assert [retry_delay(n, 10) // SECOND for n in (1, 2, 3, 4, 10**6)] == [2, 4, 8, 10, 10]
