"""Ids that make a second import a repeat, and keep equal rows of one file apart.

Ids derived here are stored for ever: a change to the rule would double every file imported again.
"""

from collections.abc import Callable, Iterable, Iterator

from ebbtide.domain.events import Event, check_id
from ebbtide.domain.records import fingerprint


def add_prefix(event: Event, prefix: str) -> None:
    """Put a prefix before every execution id in the event. Raises InvalidEvent."""
    event.execution_id = check_id("execution_id", prefix + event.execution_id)
    event.parent_id = event.parent_id and check_id("parent_id", prefix + event.parent_id)
    event.refs = event.refs and [check_id("refs", prefix + ref) for ref in event.refs]


def identify(event: Event, occurrence_of: Callable[[bytes], int]) -> str:
    """Return the event's own id or a digest of its content, with `#2` for its second occurrence."""
    # The same equality that finds repeats, so the order of columns or keys makes no difference.
    digest = fingerprint(event)
    name = digest.hex() if event.event_id is None else event.event_id
    occurrence = occurrence_of(digest)
    return name if occurrence == 1 else f"{name}#{occurrence}"


def identify_derived(events: Iterable[Event], occurrence_of: Callable[[bytes], int]) -> Iterator[Event]:
    """Yield those not met before, each with its digest as its id. Equal ones are one event."""
    for event in events:
        digest = fingerprint(event)
        if occurrence_of(digest) == 1:
            event.event_id = digest.hex()
            yield event
