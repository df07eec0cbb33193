from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from ebbtide.client.batches import MAX_BATCH_EVENTS
from ebbtide.domain.errors import UsageError
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow
from ebbtide.importers.files.staged_file import stage

Read = Callable[..., list[dict[str, Any]]]

HELPDESK = Path(__file__).parents[4] / "shared/data/csv/helpdesk.csv"
HEADER = "execution_id,event_type\n"
LINE = '{"execution_id":"a","event_type":"step"}\n'


def ids(events: list[dict[str, Any]]) -> list[str]:
    return [event["event_id"] for event in events]


def test_derived_ids_never_change(events_of: Read) -> None:
    assert ids(events_of(LINE * 2)) == [
        "c15f189308e558ff2ca127caa7d278e6",
        "c15f189308e558ff2ca127caa7d278e6#2",
    ]


def test_exports_that_overlap_give_shared_rows_the_same_ids(events_of: Read) -> None:
    earlier = events_of(HEADER + "a,1\na,2\na,2\n")
    later = events_of(HEADER + "a,2\na,2\na,3\n")
    assert earlier[1:] == later[:2]
    assert len(set(ids(earlier + later))) == 4


def test_order_of_columns_changes_no_id(events_of: Read) -> None:
    assert ids(events_of(HEADER + "a,1\n")) == ids(events_of("event_type,execution_id\n1,a\n"))


def test_equal_rows_under_one_id_are_kept_apart(events_of: Read) -> None:
    assert ids(events_of("event_id," + HEADER + "7,a,1\n7,a,1\n7,a,2\n")) == ["7", "7#2", "7"]


def test_native_event_keeps_the_id_that_its_producer_gave(events_of: Read) -> None:
    assert ids(events_of('{"execution_id":"a","event_type":"b","event_id":7}\n' * 2)) == ["7", "7"]


def test_native_body_is_sent_value_for_value(tmp_path: Path) -> None:
    body = '{"n":123456789012345678901234567890,"x":0.10000000000000000001,"s":"\\u0000\u2028\x85"}'
    path = tmp_path / "events.jsonl"
    path.write_text(f'\n{{"event_type":"b","body":{body}}}\r\n', encoding="utf-16")
    with stage(str(path), ImportOptions(execution_id="a")) as staged:
        (batch,) = staged.batches
    assert batch.lines.endswith(f'"body":{body}}}\n'.encode())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"execution_id":"a","event_type":"b","outcom":"failed"}', "did you mean `outcome`"),
        (b'{"execution_id":"a","event_ty', "not valid JSON"),
        (b'{"execution_id":"a","event_type":"\xe9"}', "not valid UTF-8"),
        (b"[INFO] started", "not valid JSON"),
        (b"7", "is a JSON object"),
        (b'{"execution_id":"a","event_type":"b","body":NaN}', "not valid JSON"),
        (b'{"execution_id":"a","event_type":"b","global_sequence":1,"received_at":NaN}', "JSON"),
    ],
)
def test_bad_native_line_is_named(events_of: Read, line: bytes, cause: str) -> None:
    with pytest.raises(BadRow, match=f"export, line 3: .*{cause}"):
        events_of(LINE.encode() + b"\n" + line)


def test_damaged_first_line_does_not_turn_json_into_a_table(events_of: Read) -> None:
    with pytest.raises(BadRow, match=r"line 1: .*JSON"):
        events_of(LINE[9:] + LINE)


def test_events_keep_the_files_order_across_batches(events_of: Read) -> None:
    types = [str(number) for number in range(2 * MAX_BATCH_EVENTS + 1)]
    events = events_of(HEADER + "".join(f"a,{name}\n" for name in types))
    assert [event["event_type"] for event in events] == types


def test_one_type_cannot_end_an_execution_in_two_ways(events_of: Read) -> None:
    with pytest.raises(UsageError, match="--completed-on and --failed-on"):
        events_of(LINE, endings=(("end", "completed"), ("End", "failed")))


def test_file_in_which_nothing_finishes_is_warned_about(tmp_path: Path) -> None:
    (path := tmp_path / "events.jsonl").write_text(LINE)
    with stage(str(path), ImportOptions(endings=(("dnoe", "completed"),))) as staged:
        unmet, unfinished = staged.warnings
    assert "--completed-on 'dnoe'" in unmet
    assert "none will be archived" in unfinished


@pytest.mark.skipif(not HELPDESK.exists(), reason="the public event logs are not beside this checkout")
def test_real_helpdesk_log_gives_its_published_counts() -> None:
    columns = {"execution_id": "CaseID", "event_type": "ActivityID", "time": "CompleteTimestamp"}
    with stage(str(HELPDESK), ImportOptions(columns=columns, endings=(("6", "completed"),))) as staged:
        distinct = {line for batch in staged.batches for line in batch.lines.splitlines()}
    assert (staged.executions, staged.finished, staged.events, len(distinct)) == (3804, 3804, 13710, 13710)
