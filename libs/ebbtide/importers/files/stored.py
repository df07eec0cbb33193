"""What Ebbtide holds already under a file's ids. Only a sample is looked at, so the cost is bounded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import msgspec

from ebbtide.client.api import Api, execution_path
from ebbtide.client.connection import Refused
from ebbtide.domain.events import Event
from ebbtide.domain.records import fingerprint
from ebbtide.importers.files.staged_file import StagedFile
from ebbtide.importers.files.tally import Outline

_CONCURRENCY = 4
_HISTORIES = 50
_EVENTS = 10_000
_decode_event = msgspec.json.Decoder(Event).decode


def stored_outlines(api: Api, staged: StagedFile) -> dict[str, Outline]:
    """Return those of the file's sampled executions that are stored, in the sample's order."""

    def look_up(ours: Outline) -> Outline | None:
        with _unless_absent():
            found = api.get(execution_path(ours.execution_id))
            return Outline(ours.execution_id, *map(found.get, Outline._fields[1:]))
        return None

    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        return {found.execution_id: found for found in pool.map(look_up, staged.sample) if found}


def find_double(api: Api, staged: StagedFile, stored: Iterable[str]) -> tuple[Event, Event] | None:
    """Return an event of the file that is not stored, and the other event that its row is stored as."""
    known = set(stored)
    # Those that end come first, since a new --completed-on changes no others.
    sample = sorted(staged.sample, key=lambda each: each.completed_at is None)
    chosen = set(islice((each.execution_id for each in sample if each.execution_id in known), _HISTORIES))
    if not chosen or not staged.bodies_are_rows:
        return None
    ours: defaultdict[str, dict[bytes, tuple[bytes, Event]]] = defaultdict(dict)
    for event in islice((each for each in staged.own_events() if each.execution_id in chosen), _EVENTS):
        ours[event.execution_id][fingerprint(event)] = _split(event)
    for execution_id, unmatched in ours.items():
        others: dict[bytes, Event] = {}
        with _unless_absent(), api.history(execution_id) as history:
            for event in map(_decode_event, islice(history.records, _EVENTS)):
                if not unmatched.pop(fingerprint(event), None):
                    others.setdefault(*_split(event))
        for row, event in unmatched.values():
            if row in others:
                return event, others[row]
    return None


def _split(event: Event) -> tuple[bytes, Event]:
    """Return a digest of the row, and the event without it."""
    return fingerprint(Event("", "", body=event.body)), msgspec.structs.replace(event, body=msgspec.Raw())


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.status not in (404, 410, 500):
            raise
