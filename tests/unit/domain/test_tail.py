from hypothesis import given
from hypothesis import strategies as st

from ebbtide.domain.events import shard_of
from ebbtide.domain.tail import cut_messages, decode_message

LINE = b'{"execution_id":"a","event_type":"t"}'


def test_a_sequence_is_the_message_times_1024_plus_the_line():
    decoded = decode_message(b"\n".join([LINE, b"", b"junk", LINE + b"\r", b""]), 3, 0, 0, 1)
    assert [record.sequence for _, record in decoded.good] == [3072, 3075]
    assert [(bad.sequence, bad.line) for bad in decoded.bad] == [(3074, b"junk")]


def test_lines_past_the_1024th_never_take_the_next_messages_sequences():
    assert decode_message((LINE + b"\n") * 1024, 1, 0, 0, 1).bad == []
    decoded = decode_message(b"\n".join([LINE] * 1026), 1, 0, 0, 1)
    assert [record.sequence for _, record in decoded.good] == list(range(1024, 2048))
    assert [bad.line for bad in decoded.bad] == [LINE + b"\n" + LINE]


def test_an_event_is_good_only_on_its_own_shard():
    assert [n for n in range(4) if decode_message(LINE, 1, 0, n, 4).good] == [shard_of("a", 4)]


@given(st.binary(), st.integers(0, len(LINE)))
def test_no_bytes_harm_the_line_after_them(junk, at):
    decoded = decode_message(LINE[:at] + junk + LINE[at:] + b"\n" + LINE, 1, 0, 0, 1)
    assert decoded.good[-1][1].line.endswith(LINE[1:])


@given(st.lists(st.binary(min_size=1, max_size=40)), st.integers(1, 100))
def test_messages_keep_every_line_in_order_within_the_target(lines, target):
    batches = list(cut_messages(lines, target))
    assert [line for batch in batches for line in batch] == lines
    assert all(len(batch) == 1 or len(b"\n".join(batch)) <= target for batch in batches)
