"""What a pack's index says of the pack as a whole."""

import hashlib

import msgspec

PACK_VERSION = 1


class Stretch(msgspec.Struct, frozen=True, array_like=True):
    """Some bytes of the events file."""

    offset: int
    length: int
    records: int
    sha256: str

    def matches(self, data: bytes | memoryview) -> bool:
        return hashlib.sha256(data).hexdigest() == self.sha256


class EventsLayout(msgspec.Struct, frozen=True):
    """Where everything lies in the events file."""

    file: Stretch
    footer: Stretch
    row_groups: list[Stretch]


class Header(msgspec.Struct, frozen=True):
    """Without `events`, this is a fence: it takes the name of a pack that was never finished."""

    version: int = PACK_VERSION
    token: str = ""
    """Makes the name new, even for the same rows."""
    replaces: list[str] = []
    events: EventsLayout | None = None
