"""The judge must itself be seen to catch each kind of wrong answer."""

import gzip

import pytest
import zstandard

from tests.soak.crashes.ledger import Ledger, Wrong
from tests.soak.crashes.remains import holders, marker
from tests.support.rig import execution

EVENTS = execution("a", 3)
A, B, C = (each | {"global_sequence": n, "received_at": "then"} for n, each in enumerate(EVENTS))


@pytest.fixture
def ledger():
    """The third event is on its way."""
    ledger = Ledger()
    ledger.offer(EVENTS)
    ledger.acknowledge(EVENTS[:2])
    return ledger


@pytest.mark.parametrize(
    ("status", "records"),
    [
        pytest.param(200, [A], id="short"),
        pytest.param(200, [A, C], id="lost"),
        pytest.param(200, [A, B, B | {"global_sequence": 2}], id="doubled"),
        pytest.param(200, [B, A], id="out of order"),
        pytest.param(200, [A, B | {"body": 0}], id="changed"),
        pytest.param(200, [A, B | {"global_sequence": 9}], id="moved"),
        pytest.param(503, [B], id="wrong before an error"),
        pytest.param(404, [], id="unknown"),
        pytest.param(410, [], id="gone"),
        pytest.param(400, [], id="refused"),
    ],
)
def test_a_wrong_answer_is_caught(ledger, status, records):
    for right in ((200, [A, B]), (200, [A, B, C]), (503, [A]), (503, [])):
        ledger.judge(ledger.owed("a"), *right)
    with pytest.raises(Wrong):
        ledger.judge(ledger.owed("a"), status, records)


def test_only_a_read_that_began_before_an_erasure_was_confirmed_may_have_its_events(ledger):
    earlier = ledger.owed("a")
    ledger["a"].may_be_erased = ledger["a"].erased = True
    ledger.judge(earlier, 200, [A, B])
    ledger.judge(ledger.owed("a"), 410)
    for answer in ((200, [A, B]), (200, []), (404, []), (503, [A])):
        with pytest.raises(Wrong):
            ledger.judge(ledger.owed("a"), *answer)


def test_a_body_is_found_however_it_is_packed():
    body = marker("a").encode() * 50
    frames = zstandard.compress(b"other") + zstandard.compress(body)
    stored = {"plain": body, "gzip": gzip.compress(body), "zstd": frames, "cut": frames + frames[:9]}
    assert holders([*stored.items(), ("none", b"a")]) == {"a": list(stored)}


def test_a_read_may_not_shrink_even_by_an_event_that_was_never_acknowledged(ledger):
    overlapping = ledger.owed("a")
    ledger.judge(ledger.owed("a"), 200, [A, B, C])
    ledger.judge(overlapping, 200, [A, B])
    with pytest.raises(Wrong, match="2 of 3"):
        ledger.judge(ledger.owed("a"), 200, [A, B])
