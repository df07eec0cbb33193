import gzip
import json
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import zstandard

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.importers.files import text
from ebbtide.importers.files.objects import objects
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import BadRow
from ebbtide.importers.files.source import open_source
from ebbtide.importers.files.staged_file import stage

Read = Callable[..., list[dict[str, Any]]]

ROWS = [
    {"run_id": 7, "step": "open", "ts": 1709543700, "lines": [{"sku": "é🌊]}"}]},
    {"run_id": 7, "step": "close", "ts": "2024-03-25 17:05", "lines": []},
]
LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)
PACKED = {"gzip": gzip.compress, "zstd": zstandard.compress}
LAYOUTS: dict[str, str | bytes] = {
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "indented objects": "".join(json.dumps(row, indent=2) for row in ROWS),
    "envelope": json.dumps({"error": None, "result": ROWS, "status": "ok"}),
    "nested envelope": json.dumps({"links": [{"rel": "self"}], "data": {"items": ROWS}}, indent=1),
    "envelope of another name": json.dumps({"steps taken": ROWS}),
    "pages": "\n".join(json.dumps({"events": [row], "next": "x"}) for row in ROWS),
    "sequence": "".join(f"\x1e{json.dumps(row)}\n" for row in ROWS),
    "utf-16": LINES.encode("utf-16"),
    "bom": LINES.encode("utf-8-sig"),
    **{name: pack(LINES.encode()[:9]) + pack(LINES.encode()[9:]) for name, pack in PACKED.items()},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_events(events_of: Read, layout: str) -> None:
    clean = events_of(LINES)
    assert [event["body"] for event in clean] == ROWS
    assert [event["time"] for event in clean] == ["2024-03-04T09:15:00Z", "2024-03-25T17:05:00Z"]
    assert events_of(LAYOUTS[layout]) == clean


def test_value_may_be_cut_anywhere_by_the_end_of_a_block(
    events_of: Read, monkeypatch: pytest.MonkeyPatch
) -> None:
    rows = [{**ROWS[0], "more": [True, None, -1.5e-7, "🌊\\"] * size} for size in range(100, 160)]
    monkeypatch.setattr(text, "_BLOCK_BYTES", 97)
    assert [event["body"] for event in events_of(json.dumps({"events": rows}))] == rows


@pytest.mark.parametrize("compression", PACKED)
def test_compressed_file_that_is_cut_short_is_refused(events_of: Read, compression: str) -> None:
    with pytest.raises(EbbtideError, match=f"not whole {compression}"):
        events_of(PACKED[compression](LINES.encode() * 9000)[:-3])


def test_envelope_on_one_line_is_read_in_less_memory_than_its_size(tmp_path: Path) -> None:
    row = json.dumps({**ROWS[0], "pad": "x" * 20_000})
    (path := tmp_path / "large").write_text(f'{{"count":4000,"page":{{"all":[{",".join([row] * 4000)}]}}}}')
    tracemalloc.start()
    try:
        with open_source(str(path)) as opened:
            count = sum(item.text == row for item in objects(text.Text(opened), ImportOptions()))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 4000
    assert peak_bytes < path.stat().st_size * 0.75


@pytest.mark.parametrize("body", ['"{}"', '[{{"a":"{0}"}}]'])
def test_huge_event_is_not_taken_for_an_envelope(events_of: Read, body: str) -> None:
    with pytest.raises(BadRow, match=r"line 1: .*4,194,304"):
        events_of(f'{{"execution_id":"a","event_type":"b","body":{body.format("x" * 9_000_000)}}}')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(ROWS, indent=1)[:-2], r"line 17: .*ends too soon"),
        (json.dumps({"events": ROWS})[:-1], r"line 1: .*ends too soon"),
        (json.dumps([*ROWS, {"run_id": 8}]), r"line 1: item 3: `step` is empty"),
        ("// exported\n" + json.dumps(ROWS, indent=1), r"line 1: .*not valid JSON"),
        (json.dumps([*ROWS, 5]), r"item 3: an event is a JSON object"),
        (LINES + '{"run_id": {"a": 1}, "step": "x"}', r"line 3: `run_id` holds an object"),
    ],
)
def test_fault_is_named_by_its_place(events_of: Read, content: str, message: str) -> None:
    with pytest.raises(BadRow, match=message):
        events_of(content)


@pytest.mark.parametrize("content", ["[]", '{"events": []}', '{"error": null, "result": []}'])
def test_empty_export_holds_no_events(events_of: Read, content: str) -> None:
    assert events_of(content) == []


def test_numbers_never_pass_through_floats(tmp_path: Path) -> None:
    row = (
        '{"run_id":543942402780693279,"step":1.10,"ts":1709543700.123456789,'
        f'"x":0.10000000000000000001,"y":1e999,"z":{"9" * 5000}}}'
    )
    (path := tmp_path / "rows").write_text(f"[\n{row.replace(',', ',' + chr(10))}\n]")
    with stage(str(path), ImportOptions()) as staged:
        (batch,) = staged.batches
    assert batch.lines.startswith(b'{"execution_id":"543942402780693279","event_type":"1.10"')
    assert batch.lines.endswith(f'"time":"2024-03-04T09:15:00.123456789Z","body":{row}}}\n'.encode())


def test_whole_number_with_a_point_names_the_same_execution(events_of: Read) -> None:
    events = events_of('{"run":7,"step":"a"}\n{"run":7.0,"step":"b"}\n{"run":"7.0","step":"c"}')
    assert [event["execution_id"] for event in events] == ["7", "7", "7.0"]


def test_dotted_paths_reach_nested_fields(events_of: Read) -> None:
    row = {"a": {"b.c": {"id": "r"}}, "what": [{"is": "x"}], "text": '{"shop": "north"}'}
    columns = {"execution_id": "a.b.c.id", "event_type": "what.0.is"}
    (event,) = events_of(json.dumps(row), columns=columns, label_columns=("text.shop",), format="json")
    assert (event["execution_id"], event["event_type"], event["body"]) == ("r", "x", row)
    assert event["labels"] == {"text.shop": "north"}


def test_misspelt_path_gets_a_suggestion(events_of: Read) -> None:
    with pytest.raises(UsageError, match=r"did you mean 'order\.number'"):
        events_of('{"order":{"number":1},"step":"x"}', columns={"execution_id": "order.numbr"})


def test_field_that_only_the_last_row_has_is_found(events_of: Read) -> None:
    events = events_of(LINES * 100 + '{"run_id":8,"step":"x","parent_run_id":7}')
    assert events[-1]["parent_id"] == "7"


def test_misspelt_outcome_does_not_turn_native_events_into_flat_ones(events_of: Read) -> None:
    with pytest.raises(BadRow, match=r"did you mean `outcome`.*--format json"):
        events_of('{"execution_id":"a","event_type":"b","outcom":"failed"}')


def test_record_of_a_history_is_taken_back_as_its_event(events_of: Read) -> None:
    event = {"execution_id": "a", "event_type": "b", "event_id": "1", "body": [{"c": 1}]}
    record = {"global_sequence": 1024, "received_at": "2024-03-04T09:15:00Z", **event}
    assert events_of(json.dumps({"execution_id": "a", "records": [record]})) == [event]
