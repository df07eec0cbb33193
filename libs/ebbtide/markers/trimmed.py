"""The snapshot store's note of how far the lifecycle stream was trimmed."""

from contextlib import suppress

import msgspec

from ebbtide.domain.identity import Identity
from ebbtide.markers.notes import NoteDamaged, read_note, update_note
from ebbtide.stores.base import Reader, Writer


class _Trimmed(msgspec.Struct, frozen=True):
    """The last fact that was trimmed."""

    through: int


async def read_trimmed(store: Reader, identity: Identity) -> int:
    """Without a good note, a snapshot that is too old still fails, at the next fact that is gone."""
    with suppress(NoteDamaged):
        if note := await read_note(store, f"trimmed-{identity.incarnation}", _Trimmed):
            return note.through
    return 0


async def note_trimmed(store: Writer, identity: Identity, through: int) -> None:
    def further(old: _Trimmed | None) -> _Trimmed:
        return _Trimmed(max(through, old.through if old else 0))

    await update_note(store, f"trimmed-{identity.incarnation}", _Trimmed, further, mend=True)
