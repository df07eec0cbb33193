import json
from collections.abc import Callable
from typing import Any

import pytest
from temporalio.client import WorkflowHistory

from ebbtide.domain.errors import UsageError

Read = Callable[..., list[dict[str, Any]]]


def step(number: int, name: str, **attributes: Any) -> dict[str, Any]:
    key = f"{name[0].lower()}{name[1:]}EventAttributes"
    time = f"2024-03-04T09:15:{59 - number}{('', '.123456789')[number % 2]}Z"
    return {"eventId": str(number), "eventTime": time, "eventType": name, key: attributes}


def history(run: str = "run", last: str = "WorkflowExecutionCompleted", length: int = 11) -> list[Any]:
    start = step(
        1,
        "WorkflowExecutionStarted",
        originalExecutionRunId=run,
        firstExecutionRunId="first",
        workflowId="order-17",
        workflowType={"name": "Pay"},
        parentWorkflowExecution={"workflowId": "shop", "runId": "above"},
    )
    names = ("ChildWorkflowExecutionCompleted", "WorkflowTaskFailed")
    return [start, *(step(n, names[n % 2]) for n in range(2, length)), step(length, last)]


@pytest.mark.parametrize(
    "document",
    [
        {"events": history()},
        {"history": {"events": history()[::-1]}, "rawHistory": [], "nextPageToken": None},
        history(),
        history()[5:] + history()[:5],
    ],
)
def test_history_is_one_execution_in_event_id_order(events_of: Read, document: Any) -> None:
    events = events_of(json.dumps(document))
    assert [event["body"] for event in events] == history()
    assert {event["execution_id"] for event in events} == {"run"}
    assert [event.get("outcome") for event in events] == [None] * 10 + ["completed"]
    first = events[0]
    assert (first["workflow"], first["parent_id"]) == ("Pay", "above")
    assert (first["labels"], first["time"]) == ({"workflow_id": "order-17"}, history()[0]["eventTime"])


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("ContinuedAsNew", "CONTINUED_AS_NEW", "completed"),
        ("Failed", "FAILED", "failed"),
        ("TimedOut", "TIMED_OUT", "failed"),
        ("Canceled", "CANCELED", "cancelled"),
        ("Terminated", "TERMINATED", "cancelled"),
        ("CancelRequested", "CANCEL_REQUESTED", None),
    ],
)
def test_every_spelling_of_a_type_ends_a_run_alike(events_of: Read, old: str, new: str, outcome: str) -> None:
    events = history(last=f"WorkflowExecution{old}")
    for spelling in (events[-1]["eventType"], f"EVENT_TYPE_WORKFLOW_EXECUTION_{new}", 3):
        events[-1]["eventType"] = spelling
        last = events_of(json.dumps(events))[-1]
        assert (last["event_type"], last.get("outcome")) == (f"WorkflowExecution{old}", outcome)


def test_run_that_was_reset_goes_by_its_last_new_id(events_of: Read) -> None:
    events = history()
    for number in (3, 9):
        events[number - 1] = step(number, "WorkflowTaskFailed", newRunId=f"reset-{10 - number}")
    assert {event["execution_id"] for event in events_of(json.dumps(events[::-1]))} == {"reset-1"}


A, B = history("a", length=3), history("b", length=5)


@pytest.mark.parametrize(
    "values",
    [
        [{"events": A}, {"events": B[:2]}, {"events": B[2:]}],
        [{"events": A}, {"events": B[::-1]}],
        [[{"history": {"events": A}}, {"history": {"events": B}}]],
        A + B,
        A[::-1] + B[::-1],
    ],
)
def test_histories_in_one_file_stay_apart(events_of: Read, values: list[Any]) -> None:
    events = events_of("\n".join(map(json.dumps, values)))
    assert [event["execution_id"] for event in events] == list("aaabbbbb")


def test_history_without_its_start_needs_the_run_named(events_of: Read) -> None:
    with pytest.raises(UsageError, match="--execution-id"):
        events_of(json.dumps(history()[3:]))
    assert events_of(json.dumps(history()[3:]), execution_id="run") == events_of(json.dumps(history()))[3:]


async def test_sdk_accepts_a_history_read_back_from_the_archive(events_of: Read, rig: Any) -> None:
    log = await rig()
    await log.seal(events_of(json.dumps(history()[:6])) + events_of(json.dumps(history()[::-1])))
    await log.settle()
    bodies = [event["body"] for event in await log.history("run", source="archive")]
    parsed = WorkflowHistory.from_json("order-17", {"events": bodies})
    assert (parsed.run_id, [event.event_id for event in parsed.events]) == ("run", list(range(1, 12)))


def test_older_shape_with_details_is_a_history(events_of: Read) -> None:
    details = {
        "WorkflowExecutionStarted": {"workflowType": {"name": "Ship"}, "originalExecutionRunId": "first"},
        "WorkflowTaskFailed": {"newRunId": "reset"},
        "ChildWorkflowExecutionStarted": {"workflowType": {"name": "Pack"}, "originalExecutionRunId": "x"},
        "WorkflowExecutionCompleted": {},
    }
    history = [{"eventId": n, "eventType": t, "details": details[t]} for n, t in enumerate(details, 1)]
    events = events_of(json.dumps(history))
    assert [event["body"] for event in events] == history
    assert {event["execution_id"] for event in events} == {"reset"}
    assert [event.get("workflow") for event in events] == ["Ship", None, None, None]
    assert events[-1]["outcome"] == "completed"


def test_rows_of_another_tool_with_details_stay_flat(events_of: Read) -> None:
    (event,) = events_of('{"eventId": "a", "eventType": "LOGIN", "details": {}}', execution_id="r")
    assert (event["event_id"], event["event_type"]) == ("a", "LOGIN")
