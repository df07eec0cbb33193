"""OpenLineage events from a request, exactly as an import of the same text would make them."""

from collections import Counter
from contextlib import nullcontext
from threading import Lock

from ebbtide.domain.events import Event, InvalidEvent, check_size
from ebbtide.domain.json_faults import find_json_fault
from ebbtide.importers.files.identity import identify, identify_derived
from ebbtide.importers.files.openlineage import derived_events, lineage_event
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.paths import fields_of
from ebbtide.importers.files.timestamps import TimeReader

# Decoded, an event can take thirty times its size, so large ones take turns.
_LARGE_BYTES = 256 * 1024
_DECODING = Lock()


class LineageParser:
    """Turns OpenLineage events into the log's own. One serves one request, which counts as one file."""

    def __init__(self) -> None:
        self._times = TimeReader(ImportOptions(), advice="send a time such as 2024-03-04T12:00:00Z")
        self._seen: Counter[bytes] = Counter()
        self.own_events = 0

    def __call__(self, text: bytes) -> list[Event]:
        """Return the events that follow from this one, and then itself."""
        check_size(text)
        with _DECODING if len(text) > _LARGE_BYTES else nullcontext():
            return self._events(text)

    def _events(self, text: bytes) -> list[Event]:
        try:
            event = lineage_event(fields_of(text), text, self._times)
        except (InvalidEvent, UnicodeError, RecursionError) as error:
            # For these, the error gives a place in the mapped event, which the sender never sees.
            if fault := find_json_fault(text.decode(errors="replace")):
                raise InvalidEvent(None, fault.problem) from None
            if isinstance(error, InvalidEvent):
                raise
            raise InvalidEvent(None, f"the event is not valid JSON ({error})") from None
        event.event_id = identify(event, self._occurrence)
        self.own_events += 1
        return [*identify_derived(derived_events(event), self._occurrence), event]

    def _occurrence(self, digest: bytes) -> int:
        self._seen[digest] += 1
        return self._seen[digest]
