from ebbtide.domain.backoff import backoff_seconds


def test_waits_double_up_to_the_longest_however_many_retries():
    assert [backoff_seconds(retries, 0.5) for retries in (0, 1, 2, 3, 10**6)] == [0.1, 0.2, 0.4, 0.5, 0.5]


def test_a_draw_takes_off_at_most_half():
    assert [backoff_seconds(2, first_seconds=1, draw=draw) for draw in (0, 0.5, 1)] == [2, 3, 4]
