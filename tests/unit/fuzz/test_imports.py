import csv
import gzip
import io
import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import parse_event
from ebbtide.importers.files.formats import FORMATS
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.staged_file import stage
from tests.unit.fuzz.inputs import EVENT, LINEAGE, altered, damaged, dumps, examples

TIME = "2020-01-01T00:00:00Z"
START = {"originalExecutionRunId": "r", "workflowId": "w", "workflowType": {"name": "Pay"}}
ROWS = {
    "native": [EVENT, {"execution_id": 1, "event_type": "t", "global_sequence": 1, "received_at": TIME}],
    "temporal": [
        {"eventId": "1", "eventTime": TIME, "eventType": 1, "workflowExecutionStartedEventAttributes": START},
        {
            "eventId": 2,
            "eventTime": {"seconds": 1600000000, "nanos": 5},
            "eventType": "EVENT_TYPE_WORKFLOW_TASK_FAILED",
            "workflowTaskFailedEventAttributes": {"newRunId": "s"},
        },
    ],
    "openlineage": [LINEAGE, {"eventTime": TIME, "dataset": {"namespace": "n", "name": "d"}}],
    "noetl": [
        {"execution_id": 1, "event_id": n, "event_type": kind, "created_at": TIME, "context": '{"path":"p"}'}
        for n, kind in enumerate(("playbook.initialized", "playbook.completed"))
    ],
    "cloudevents": [{"specversion": "1.0", "id": n, "subject": "s", "type": "t", "time": TIME} for n in "12"],
    "json": [{"case_id": 1, "activity": "a", "timestamp": at, "x": {"y": 1}} for at in (1600000000, TIME)],
    "csv": [["case_id", "activity", "timestamp"], [1, "a,b", "13/04/2024 1:05 PM"], [2, "é", TIME]],
}
LAYOUTS = (lambda rows: b"\n".join(map(dumps, rows)), dumps, lambda rows: dumps({"events": rows}))


def table(rows):
    text = io.StringIO()
    csv.writer(text, escapechar="\\").writerows(row if isinstance(row, list) else [row] for row in rows)
    return text.getvalue().encode()


def layouts(name):
    return (table,) if name == "csv" else LAYOUTS


@st.composite
def files(draw, name):
    write = draw(st.sampled_from(layouts(name)))
    whole = write(ROWS[name])
    packed = (gzip.compress(whole, mtime=0), zstandard.compress(whole), whole.decode().encode("utf-16"))
    reshaped = altered(ROWS[name]).map(write)
    return draw(reshaped | reshaped.map(bytes) | damaged(whole) | st.sampled_from(packed).flatmap(damaged))


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """The events of a file. Each must be one that ingest takes, and each complaint one that can be saved."""
    path = tmp_path_factory.mktemp("fuzz") / "export"

    def read(content, name=None):
        path.write_bytes(content)
        options = ImportOptions(format=name)
        with stage(str(path), options, on_bad_row=lambda row: json.dumps([row.cause, row.text])) as staged:
            lines = [line for batch in staged.batches for line in batch.lines.split(b"\n") if line]
            assert len(lines) == staged.events + staged.derived
        try:
            return [parse_event(line) for line in lines]
        except EbbtideError as error:
            raise AssertionError("ingest would refuse what the check passed") from error

    return read


@pytest.mark.parametrize("name", FORMATS)
def test_the_undamaged_files_import(imported, name):
    for write in layouts(name):
        assert sum(not e.event_type.startswith("ebbtide.") for e in imported(write(ROWS[name]))) == 2


@pytest.mark.parametrize("name", FORMATS)
@examples(60)
@given(data=st.data())
def test_a_damaged_file_gives_an_error_or_valid_events(imported, name, data):
    try:
        events = imported(data.draw(files(name)), data.draw(st.sampled_from([None, name])))
    except EbbtideError as error:
        assert str(error)
    else:
        assert all(event.event_id is not None for event in events)
