"""OpenLineage's run, job and dataset events. Files and the HTTP route share this one mapping."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from ebbtide.domain.events import MAX_NAME_BYTES, MAX_REFS, Event, InvalidEvent, Outcome, parse_event
from ebbtide.domain.records import fingerprint
from ebbtide.importers.files.identity import add_prefix
from ebbtide.importers.files.objects import Item, mapped, objects
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.parsed_file import ParsedFile, unused_options
from ebbtide.importers.files.paths import Fields, fields_of, text_at, value_at
from ebbtide.importers.files.text import Text
from ebbtide.importers.files.timestamps import TimeReader

REFS_TYPE = "ebbtide.refs"
VERSION_TYPE = "ebbtide.version"

_OUTCOMES: dict[str, Outcome] = {"COMPLETE": "completed", "FAIL": "failed", "ABORT": "cancelled"}
_RUN_TYPES = ("START", "RUNNING", *_OUTCOMES, "OTHER")
# Early integrations called the facet `parentRun`.
_PARENT = ("run.facets.parent.run.runId", "run.facets.parentRun.run.runId")
_AIRFLOW_RUN = ("run.facets.airflow.dagRun.run_id", "run.facets.airflowDagRun.dagRun.run_id")
_VERSION = ("facets.version.datasetVersion", "facets.datasetVersion.datasetVersion")


class _Named(NamedTuple):
    """A version of a job or a dataset, as a run's event names it."""

    subject: str
    fields: Fields
    definition: dict[str, Any]
    """What tells it from the other versions."""
    time: str | None = None
    """One that runs share has none, so that each of them sends a repeat and it stays one event."""


def is_openlineage(fields: Fields) -> bool:
    paths = ("job.namespace", "dataset.namespace", "run.runId")
    return "eventTime" in fields and any(value_at(fields, path) is not None for path in paths)


def read_openlineage(text: Text, options: ImportOptions) -> ParsedFile:
    times = TimeReader(options)
    warnings = unused_options(options, "OpenLineage")
    warned = False

    def event_of(item: Item, raw: bytes) -> Event:
        nonlocal warned
        event = lineage_event(item.fields, raw, times)
        if not (warned or event.kind or event.event_type.upper() in _RUN_TYPES):
            warned = True
            warnings.append(
                f"line {item.line}: {event.event_type!r:.60} is none of {', '.join(_RUN_TYPES)}, "
                "so it ends no run unless --completed-on or its like names it"
            )
        return event

    events = mapped(text, objects(text, options), event_of)
    return ParsedFile(f"OpenLineage ({text.details})", events, warnings=warnings, derive=derived_events)


def lineage_event(fields: Fields, raw: bytes, times: TimeReader) -> Event:
    """Return the event, as yet without an id. Raises InvalidEvent."""
    if fields.get("run") is not None:
        sent = _run(fields)
    elif fields.get("job") is not None:
        sent = _version(fields, raw, "job", "")
    elif fields.get("dataset") is not None:
        sent = _version(fields, raw, "dataset", _first(fields["dataset"], _VERSION))
    else:
        raise InvalidEvent("run", "is required in an OpenLineage event that has no `job` or `dataset`")
    time = times.read_field("eventTime", _required(fields, "eventTime"))
    return parse_event(msgspec.json.encode({**sent, "time": time, "body": msgspec.Raw(raw)}))


def derived_events(event: Event, prefix: str = "") -> list[Event]:
    """Return the versions that a run's event names, and an event of the run that refers to them.

    The run's own event can't take these refs: with them it would be no repeat of one that is stored already.
    """
    if event.kind is not None:
        return []
    fields = fields_of(bytes(event.body))
    versions: dict[str, Event] = {}
    for named in islice(_named_versions(fields, event.time), MAX_REFS):
        with suppress(InvalidEvent):  # The run is not refused for a name that can't be an id.
            version = _derived_version(named)
            add_prefix(version, prefix)
            versions[version.execution_id] = version
    own = set(event.refs or ())
    refs = [name for name in versions if name not in own]
    link = Event(event.execution_id, REFS_TYPE, time=event.time, refs=refs)
    return [*versions.values(), link] if refs else list(versions.values())


def _named_versions(fields: Fields, time: str | None) -> Iterator[_Named]:
    """Marquez's rules, but for an input, whose latest writer one event can't tell."""
    outputs, inputs = (list(_datasets(fields, side)) for side in ("outputs", "inputs"))
    if text_at(fields, "eventType").strip().upper() in _OUTCOMES:
        location = _first(fields["job"], ("facets.sourceCodeLocation.url",))
        yield _Named(
            "job", fields["job"], {"inputs": _names(inputs), "outputs": _names(outputs), "location": location}
        )
    run_id = _required(fields, "run.runId")
    for dataset in outputs:
        version = _first(dataset, _VERSION)
        definition = {"version": version} if version else {"fields": _columns(dataset), "runId": run_id}
        yield _Named("dataset", dataset, definition, time)
    for dataset in inputs:
        if not _first(dataset, _VERSION):  # Else the run's own event refers to it.
            yield _Named("dataset", dataset, {"fields": _columns(dataset)})


def _derived_version(named: _Named) -> Event:
    subject, fields, definition, time = named
    name = _name(fields, "")
    body = msgspec.json.encode({"namespace": fields["namespace"], "name": fields["name"], **definition})
    version = definition.get("version") or hashlib.blake2b(body, digest_size=16).hexdigest()
    sent = {
        "execution_id": _version_id(subject, name, version),
        "event_type": VERSION_TYPE,
        "time": time,
        "outcome": "completed",
        "workflow": _shortened(name),
        "kind": f"{subject}_version",
        "body": msgspec.Raw(body),
    }
    return parse_event(msgspec.json.encode(sent))


def _datasets(fields: Fields, side: str) -> Iterator[Fields]:
    listed = fields.get(side)
    return (each for each in (listed if isinstance(listed, list) else ()) if isinstance(each, dict))


def _names(datasets: list[Fields]) -> list[tuple[str, str]]:
    return sorted({(_first(each, ("namespace",)), _first(each, ("name",))) for each in datasets})


def _columns(dataset: Fields) -> list[tuple[str, str]]:
    listed = value_at(dataset, "facets.schema.fields")
    columns = listed if isinstance(listed, list) else ()
    return sorted((_first(column, ("name",)), _first(column, ("type",))) for column in columns)


def _run(fields: Fields) -> dict[str, Any]:
    event_type = text_at(fields, "eventType").strip() or "OTHER"
    airflow_run = _first(fields, _AIRFLOW_RUN)
    return {
        "execution_id": _required(fields, "run.runId"),
        "event_type": event_type,
        "outcome": _OUTCOMES.get(event_type.upper()),
        "workflow": _shortened(_name(fields, "job.")),
        "parent_id": _first(fields, _PARENT) or None,
        "refs": list(dict.fromkeys(_dataset_versions(fields)))[:MAX_REFS] or None,
        "labels": {"airflow_run_id": _shortened(airflow_run)} if airflow_run else None,
    }


def _version(fields: Fields, raw: bytes, subject: str, version: str) -> dict[str, Any]:
    name = _name(fields, f"{subject}.")
    version = version or fingerprint(Event("", "", body=msgspec.Raw(raw))).hex()
    return {
        "execution_id": _version_id(subject, name, version),
        "event_type": text_at(fields, "eventType").strip() or f"{subject.title()}Event",
        "outcome": "completed",
        "workflow": _shortened(name),
        "kind": f"{subject}_version",
    }


def _dataset_versions(fields: Fields) -> Iterator[str]:
    for side in ("outputs", "inputs"):
        datasets = fields.get(side)
        for dataset in datasets if isinstance(datasets, list) else ():
            if version := _first(dataset, _VERSION):
                yield _version_id("dataset", _name(dataset, ""), version)


def _version_id(subject: str, name: str, version: str) -> str:
    return _shortened(f"{subject}:{name}@{version}")


def _name(fields: Fields, prefix: str) -> str:
    if not isinstance(namespace := value_at(fields, f"{prefix}namespace"), str):
        raise InvalidEvent(f"{prefix}namespace", "is required")
    return f"{namespace.strip()}/{_required(fields, f'{prefix}name')}"


def _required(fields: Fields, path: str) -> str:
    if not (text := text_at(fields, path).strip()):
        raise InvalidEvent(path, "is required")
    return text


def _first(fields: Any, paths: tuple[str, ...]) -> str:
    """Facets are free-form, so one of another shape says nothing and refuses nothing."""
    values = (value_at(fields, path) for path in paths)
    return next((value.strip() for value in values if isinstance(value, str) and value.strip()), "")


def _shortened(name: str) -> str:
    """OpenLineage sets no limit on a name, and a producer can't mend one that is refused."""
    encoded = name.encode()
    if len(encoded) <= MAX_NAME_BYTES:
        return name
    ending = f"~{hashlib.blake2b(encoded, digest_size=16).hexdigest()}"
    return encoded[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending
