import json
from collections.abc import Callable
from typing import Any

import pytest

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import InvalidEvent
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.rows import row_mapper

Read = Callable[..., list[dict[str, Any]]]

LARGE_ID = 2**59 + 1
PSQL = (
    "execution_id,event_id,parent_execution_id,created_at,event_type,node_name,status,context\n"
    f'{LARGE_ID},1,9,2026-01-20 11:56:27.29293,playbook_started,start,RUNNING,"{{""path"":\n""etl/load""}}"\n'
    f'{LARGE_ID},2,9,2026-01-20 12:56:28+01,step.exit,fetch,FAILED,"{{""path"": ""other""}}"\n'
    f"{LARGE_ID},3,,2026-01-20 11:56:29,playbook.completed,end,COMPLETED,\n"
    f"{LARGE_ID},4,,2026-01-20 11:56:30,command.completed,end,RUNNING,\n"
)
CLOUD_EVENT = {"specversion": "1.0", "id": "1", "type": "paid", "source": "/shop", "data": [{"type": "x"}]}


def test_mapper_applies_the_options_and_leaves_the_id_to_its_caller() -> None:
    options = ImportOptions(
        label_columns=("meta.shop",), endings=(("done", "completed"),), execution_id="all", workflow="pay"
    )
    mapper = row_mapper(["id", "activity", "meta"], options)
    event = mapper(raw := b'{"id": 1, "activity": "Done", "meta": {"shop": 1.50}}')
    assert mapper.columns == {"event_type": "activity", "labels.meta.shop": "meta.shop"}
    assert (event.execution_id, event.workflow, event.outcome) == ("all", "pay", "completed")
    assert (event.event_id, event.labels, bytes(event.body)) == (None, {"meta.shop": "1.50"}, raw)


def test_mapper_lets_no_row_settle_the_date_of_another() -> None:
    mapper = row_mapper(["run", "step", "time"], ImportOptions())
    assert mapper(b'{"run":1,"step":"a","time":"25/03/2024"}').time == "2024-03-25T00:00:00Z"
    with pytest.raises(InvalidEvent, match="--date-order"):
        mapper(b'{"run":1,"step":"a","time":"03/04/2024"}')


@pytest.mark.parametrize(
    ("event_type", "outcome"),
    [
        ("playbook_completed", "completed"),
        ("playbook.failed", "failed"),
        ("playbook_cancelled", "cancelled"),
        ("execution.cancelled", "cancelled"),
        ("workflow.completed", None),
        ("command.failed", None),
    ],
)
def test_only_the_playbook_ends_a_noetl_execution(event_type: str, outcome: str | None) -> None:
    row = {"execution_id": 1, "event_type": event_type, "status": "COMPLETED"}
    assert row_mapper(list(row), ImportOptions(format="noetl"))(json.dumps(row).encode()).outcome == outcome


def test_noetl_rows_from_psql_need_no_option(events_of: Read) -> None:
    events = events_of(PSQL)
    assert events == events_of(PSQL, format="noetl")
    assert {event["execution_id"] for event in events} == {str(LARGE_ID)}
    assert [(e.get("workflow"), e.get("parent_id"), e.get("outcome"), e["time"][11:]) for e in events] == [
        ("etl/load", "9", None, "11:56:27.29293Z"),
        (None, "9", None, "11:56:28Z"),
        (None, None, "completed", "11:56:29Z"),
        (None, None, None, "11:56:30Z"),
    ]


def test_noetl_rows_without_an_execution_take_it_from_the_option_or_the_envelope(events_of: Read) -> None:
    row = {"event_id": LARGE_ID, "event_type": "playbook.initialized", "node_name": "etl/load"}
    with pytest.raises(UsageError, match="--execution-id"):
        events_of(json.dumps({"result": [row]}))
    (event,) = events_of(json.dumps({"result": [row]}), execution_id="5")
    assert (event["event_id"], event["workflow"], event["body"]) == (str(LARGE_ID), "etl/load", row)
    assert events_of(json.dumps({"events": [row], "execution_id": 5})) == [event]


def test_cloudevent_belongs_to_its_subject(events_of: Read) -> None:
    source = CLOUD_EVENT | {"subject": "order-17", "time": "2024-03-04T11:15:00+02:00", "data_base64": "e30="}
    assert events_of(json.dumps([source])) == [
        {
            "execution_id": "order-17",
            "event_type": "paid",
            "event_id": "1",
            "time": "2024-03-04T09:15:00Z",
            "body": source,
        }
    ]


def test_cloudevent_may_name_its_execution_in_an_extension(events_of: Read) -> None:
    content = json.dumps(CLOUD_EVENT | {"specversion": "0.3", "subject": None, "instance": "i"})
    (event,) = events_of(content, columns={"execution_id": "instance"})
    assert event["execution_id"] == "i"


def test_cloudevent_without_a_subject_names_the_option(events_of: Read) -> None:
    with pytest.raises(UsageError, match="--execution-column"):
        events_of(json.dumps(CLOUD_EVENT))
