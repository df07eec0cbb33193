import json

import pytest

from ebbtide.domain.events import MAX_EVENT_BYTES, EventTooLarge, InvalidEvent, encode_event, parse_event


def parse(**fields):
    return parse_event(json.dumps({"execution_id": "a", "event_type": "t"} | fields).encode())


def test_integer_ids_are_kept_as_text():
    event = parse(execution_id=2**70, event_id=0, parent_id=-1, refs=[1, "b"])
    assert event.execution_id == str(2**70)
    assert (event.event_id, event.parent_id, event.refs) == ("0", "-1", ["1", "b"])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("execution_id", v) for v in ("", "a\n", "\x7f", "\x85", "é" * 257, True, 1.5, None, [])],
        *[("event_type", v) for v in ("", 1, None)],
        *[("outcome", v) for v in ("running", "COMPLETED", 1)],
        *[("labels", v) for v in ({str(n): "" for n in range(17)}, {"a": 1}, {"": "a"}, ["a"])],
        *[("time", v) for v in ("2024-01-01", 5)],
        *[("refs", v) for v in ("a", [""], [None])],
        ("parent_id", ""),
        ("workflow", "a\0"),
        ("outcom", "completed"),
        ("global_sequence", 1),
    ],
)
def test_a_bad_field_is_refused_by_name(field, value):
    with pytest.raises(InvalidEvent) as refusal:
        parse(**{field: value})
    assert refusal.value.field == field


def test_the_limits_themselves_are_allowed():
    event = parse(execution_id="é" * 256, labels={str(n): "" for n in range(16)})
    assert parse_event(encode_event(event)) == event


@pytest.mark.parametrize("body", [b"NaN", b'"\xff"', b"01", b"", b"[" * 5000 + b"]" * 5000], ids=range(5))
def test_a_body_that_a_reader_could_not_parse_is_refused(body):
    with pytest.raises(InvalidEvent):
        parse_event(b'{"execution_id":"a","event_type":"t","body":%b}' % body)


def test_a_body_on_several_lines_becomes_one_with_its_values_untouched():
    event = parse_event(b'{"execution_id":"a","event_type":"t","body":[\r\n1.10,\n1e999,"a \\n"]}')
    assert encode_event(event).endswith(b'"body":[1.10,1e999,"a \\n"]}')


def test_an_event_above_the_limit_is_too_large():
    with pytest.raises(EventTooLarge):
        parse(body="x" * MAX_EVENT_BYTES)
