from dataclasses import replace
from random import Random

import msgspec
import pytest

from ebbtide.domain.clean_up import Held, Stay
from ebbtide.domain.events import Event
from ebbtide.domain.records import Received, fingerprint
from ebbtide.domain.table_rows import ArchivedRows, HeldRows, RowsEvidence, Shape, TableRow, judge_rows

SHAPE = Shape({"id", "value"}, {"id"})


def row(number, value="1", execution_id="a", texts=None, **fields):
    body = msgspec.Raw(f'{{"id":{number},"value":{value}}}'.encode())
    return TableRow(Event(execution_id, "step", str(number), body=body, **fields), texts or {})


def fold(events, source="mine"):
    archived = ArchivedRows(source, SHAPE)
    for sequence, event in enumerate(events, 1):
        archived.add(Received(event, sequence, received_at=sequence * 10))
    return archived


FIRST, LAST = row(1, workflow="etl"), row(2, outcome="completed")
HELD = replace(fold([FIRST.event, LAST.event]).held(removed=False), free=True)
SOUND = RowsEvidence(HELD, [FIRST, LAST], lambda name: name == "probe", 20, False, False, False, False)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, None),
        ({"rows": [FIRST]}, None),
        ({"lossy": True, "consent": True}, None),
        ({"held": Held(lack=Stay.TOO_LARGE)}, Stay.TOO_LARGE),
        ({"held": fold([]).held(removed=False)}, Stay.NOT_ARCHIVED),
        ({"held": fold([]).held(removed=True)}, Stay.REMOVED),
        ({"held": replace(HELD, free=False)}, Stay.LEGAL_HOLD),
        ({"held": fold([FIRST.event]).held(removed=False), "rows": [FIRST]}, Stay.UNFINISHED),
        ({"held": replace(HELD, removed=True), "rows": [row(3)]}, Stay.REMOVED),
        ({"rows": [FIRST, row(3)]}, Stay.CHANGED),
        ({"rows": [row(1, "1.0")]}, Stay.CHANGED),
        ({"rows": [row(1, execution_id="b")]}, Stay.CHANGED),
        ({"rows": [row(1, texts={"value": " 1"})]}, Stay.INEXACT),
        ({"rows": [FIRST, None]}, Stay.BAD_ROW),
        ({"rows": [FIRST, FIRST]}, Stay.BAD_ROW),
        ({"rows": [row(1, workflow="probe")]}, Stay.EXCLUDED),
        ({"rows": [LAST], "excludes": lambda name: name == "etl"}, Stay.EXCLUDED),
        ({"cutoff": 19}, Stay.RECENT_ROW),
        ({"lossy": True}, Stay.FIELDS_LOST),
        ({"live_relative": True}, Stay.LIVE_RELATIVE),
        ({"referred_to": True}, Stay.REFERRED_TO),
    ],
)
def test_rows_go_only_if_nothing_speaks_against_it(change, verdict):
    assert judge_rows(replace(SOUND, **change)) == verdict


def test_evidence_that_nobody_filled_in_refuses():
    assert judge_rows(RowsEvidence()) and judge_rows(RowsEvidence(HELD))


@pytest.mark.parametrize(("removed", "lack"), [(False, Stay.NOT_ARCHIVED), (True, Stay.REMOVED)])
def test_a_history_says_what_it_holds(removed, lack):
    assert fold([]).held(removed=removed) == HeldRows(lack=lack, removed=removed)
    archived = fold([FIRST.event, LAST.event, FIRST.event])
    held = archived.held(removed=removed)
    assert held.forms == {"1": FIRST.form, "2": LAST.form}
    assert (held.sequence, held.latest, held.removed) == (3, 20, removed)
    assert (held.ended, held.workflows) == (True, {"etl"})
    assert archived.size_bytes == len(FIRST.event.body) + len(LAST.event.body)


def test_the_digest_depends_on_the_rows_and_not_on_their_order():
    def digest(*rows):
        return fold(each.event for each in rows).held(removed=False).digest

    assert digest(FIRST, LAST) == digest(LAST, FIRST) != digest(FIRST, row(2, "2"))
    assert row(1, texts={"id": "1", "value": "2"}).form == row(1, texts={"value": "2", "id": "1"}).form


def test_a_row_needs_only_the_required_columns_and_an_id():
    bare = Event("a", "step", "1", body=msgspec.Raw(b'{"id":1}'))
    assert fold([bare]).rows == {"1": TableRow(bare)}
    nameless = TableRow(msgspec.structs.replace(bare, event_id=None))
    assert (nameless.row_id, fold([nameless.event]).rows) == ("", {})


def test_a_correction_has_its_rows_execution_and_time_and_an_id_of_its_own():
    timed = row(1, time="1970-01-01T00:00:01Z")
    exact = [timed._replace(texts={"value": text}) for text in (" 1", "1 ", " 1")]
    one, other, again = fold([timed.event]).amendments(exact)
    assert (one.execution_id, one.time) == ("a", timed.event.time)
    assert again.event_id == one.event_id != other.event_id


def test_a_row_is_as_old_as_its_own_time():
    timed = row(1, time="1970-01-01T00:00:01Z")
    assert fold([timed.event, LAST.event]).held(removed=False).latest == 1_000_000


def test_what_others_append_is_no_row():
    others = [
        Event("a", "note", "1", body=msgspec.Raw(body), outcome="completed")
        for body in (b"", b"[]", b'{"value":1}', b'{"id":1,"more":2}', b'{"id":1,"other":2}')
    ]
    corrections = list(fold([FIRST.event], "another").amendments([FIRST._replace(texts={"value": "x"})]))
    archived = fold([FIRST.event, *others, *corrections])
    assert (archived.rows, archived.unknown_columns) == ({"1": FIRST}, {"more", "other"})


def test_however_rows_change_one_round_of_amendments_makes_the_history_give_them_back():
    random = Random(1)
    values = ["1", "2", '{"a":1,"b":2}', '{"b":2, "a":1}', "null"]
    for _ in range(30):
        history = {}
        for _ in range(8):
            texts = [{}, {}, {"value": "null"}, {"value": " 1"}]
            rows = [row(n, random.choice(values), texts=random.choice(texts)) for n in range(2)]
            for event in list(fold(history.values()).amendments(rows)):
                history.setdefault(fingerprint(event), event)
            archived = fold(history.values())
            assert [archived.rows[each.row_id].form for each in rows] == [each.form for each in rows]
            assert list(archived.amendments(rows)) == []
