"""Made-up runs of a shop, in the shape of Temporal's histories."""

import base64
import json
from datetime import timedelta

ACTIVITIES = {
    "ValidateCart": 0.4,
    "ReserveStock": 1.6,
    "CalculateTax": 0.7,
    "ChargeCard": 3.1,
    "SendReceipt": 0.9,
}
DECLINED = {
    "message": "activity error",
    "cause": {"message": "card declined: insufficient funds", "stackTrace": "at charge (payments.ts:88)"},
}


def payloads(value):
    encoding, data = (base64.b64encode(text.encode()).decode() for text in ("json/plain", json.dumps(value)))
    return {"payloads": [{"metadata": {"encoding": encoding}, "data": data}]}


def checkout(key, start, outcome="completed", pace=1.0, workflow="checkout", child=None, **fields):
    """If it fails, that is at ChargeCard. With no outcome, it is still there."""
    events, seconds = [], 0.0

    def add(name, after=0.02, **attributes):
        nonlocal seconds
        seconds += after * pace
        number, time = str(len(events) + 1), (start + timedelta(seconds=seconds)).isoformat()
        body = {
            "eventId": number,
            "eventType": name,
            f"{name[0].lower()}{name[1:]}EventAttributes": attributes,
        }
        events.append(
            {"execution_id": key, "event_type": name, "event_id": number, "time": time, "body": body}
        )
        return number

    add("WorkflowExecutionStarted", 0, input=payloads({"cart": "c-20418", "total": 129.9, "currency": "EUR"}))
    events[0] |= {"workflow": workflow, **fields}
    if child:
        begun = add("StartChildWorkflowExecutionInitiated", workflowType={"name": "fraud-check"})
        add("ChildWorkflowExecutionStarted", initiatedEventId=begun, workflowExecution={"runId": child})
        add("ChildWorkflowExecutionCompleted", 1.2, initiatedEventId=begun)
    for name, takes in ACTIVITIES.items():
        scheduled = add("ActivityTaskScheduled", activityType={"name": name})
        stops = name == "ChargeCard" and outcome != "completed"
        add("ActivityTaskStarted", scheduledEventId=scheduled, attempt=3 if stops else 1)
        if stops and outcome is None:
            return events
        if stops:
            add("ActivityTaskFailed", takes, scheduledEventId=scheduled, failure=DECLINED["cause"])
            add("WorkflowExecutionFailed", failure=DECLINED)
            break
        add("ActivityTaskCompleted", takes, scheduledEventId=scheduled)
    else:
        add("WorkflowExecutionCompleted", result=payloads({"receipt": "r-77310"}))
    events[-1]["outcome"] = outcome
    return events
