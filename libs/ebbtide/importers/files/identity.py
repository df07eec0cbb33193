"""Ids that make a second import a repeat, and keep equal rows of one file apart.

Ids derived here are stored for ever: a change to the rule would double every file imported again.
"""

from collections.abc import Callable

from ebbtide.domain.events import Event
from ebbtide.domain.records import fingerprint


def identify(event: Event, occurrence_of: Callable[[bytes], int]) -> str:
    """Return the event's own id or a digest of its content, with `#2` for its second occurrence."""
    # The same equality that finds repeats, so the order of columns or keys makes no difference.
    digest = fingerprint(event)
    name = digest.hex() if event.event_id is None else event.event_id
    occurrence = occurrence_of(digest)
    return name if occurrence == 1 else f"{name}#{occurrence}"
