"""The request bodies, for the OpenAPI document. `ebbtide.domain.events` is what enforces them."""

from typing import Any

from ebbtide.domain.events import MAX_LABELS, MAX_NAME_BYTES, MAX_REFS, OUTCOMES

_NAME = {"type": "string", "maxLength": MAX_NAME_BYTES}
_ID = {"anyOf": [_NAME | {"minLength": 1}, {"type": "integer"}]}
_EVENT = {
    "type": "object",
    "required": ["execution_id", "event_type"],
    "additionalProperties": False,
    "properties": {
        "execution_id": _ID,
        "event_type": {"type": "string", "minLength": 1},
        "event_id": {"type": ["string", "integer"]},
        "time": {"type": "string", "format": "date-time"},
        "outcome": {"enum": list(OUTCOMES)},
        "workflow": _NAME,
        "kind": _NAME,
        "parent_id": _ID,
        "refs": {"type": "array", "items": _ID, "maxItems": MAX_REFS},
        "labels": {"type": "object", "additionalProperties": _NAME, "maxProperties": MAX_LABELS},
        "body": {},
    },
}
EVENTS_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"anyOf": [_EVENT, {"type": "array", "items": _EVENT}]}},
            "application/x-ndjson": {"schema": {"type": "string", "description": "One event a line."}},
        },
    }
}
_LINEAGE_EVENT = {
    "type": "object",
    "description": "An OpenLineage RunEvent, JobEvent or DatasetEvent.",
    "required": ["eventTime"],
    "anyOf": [{"required": ["job"]}, {"required": ["dataset"]}],
}
LINEAGE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"anyOf": [_LINEAGE_EVENT, {"type": "array", "items": _LINEAGE_EVENT}]}
            }
        },
    }
}
