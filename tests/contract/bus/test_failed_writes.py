"""When failed appends mean that NATS can't write."""

from ebbtide_client.bus.failed_writes import FailedWrites


def test_a_refusal_stands_until_as_large_a_message_is_stored_in_that_stream():
    failed = FailedWrites(lambda: 0)
    failed.refused("tail", 9000, "no space left on device")
    failed.stored("tail", 10)
    failed.stored("workers", 9000)
    assert failed.trouble == "NATS can't write tail: no space left on device"
    failed.stored("tail", 9000)
    assert failed.trouble is None


def test_one_moment_of_silence_is_no_trouble_but_a_second_is_until_it_is_forgotten():
    now = [10]
    failed = FailedWrites(lambda: now[0])
    for now[0] in (10, 11, 19):
        failed.unanswered("tail", 10)
        assert failed.trouble is None
    now[0] = 21
    failed.unanswered("tail", 10)
    assert "unanswered" in failed.trouble
    now[0] = 50
    assert failed.trouble is None
