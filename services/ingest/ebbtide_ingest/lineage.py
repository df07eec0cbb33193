"""OpenLineage events from a request, exactly as an import of the same text would make them."""

from collections import Counter
from contextlib import nullcontext
from threading import Lock

from ebbtide.domain.events import Event, InvalidEvent, check_size
from ebbtide.importers.files.identity import identify
from ebbtide.importers.files.openlineage import lineage_event
from ebbtide.importers.files.options import ImportOptions
from ebbtide.importers.files.paths import fields_of
from ebbtide.importers.files.timestamps import TimeReader

# Decoded, an event can take thirty times its size, so large ones take turns.
_LARGE_BYTES = 256 * 1024
_DECODING = Lock()


class LineageParser:
    """Turns OpenLineage events into the log's own. One serves one request, which counts as one file."""

    def __init__(self) -> None:
        self._times = TimeReader(ImportOptions())
        self._seen: Counter[bytes] = Counter()

    def __call__(self, text: bytes) -> Event:
        check_size(text)
        with _DECODING if len(text) > _LARGE_BYTES else nullcontext():
            return self._event(text)

    def _event(self, text: bytes) -> Event:
        try:
            event = lineage_event(fields_of(text), text, self._times)
        except (UnicodeError, RecursionError) as error:
            raise InvalidEvent(None, f"the event is not valid JSON ({error})") from None
        event.event_id = identify(event, self._occurrence)
        return event

    def _occurrence(self, digest: bytes) -> int:
        self._seen[digest] += 1
        return self._seen[digest]
