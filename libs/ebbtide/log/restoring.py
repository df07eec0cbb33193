"""The hot store's note of a restore, by which one that was cut short is resumed and never served."""

import msgspec

from ebbtide.log.notes import read_note, update_note
from ebbtide.log.rewind import SealedNote
from ebbtide.stores.base import Reader, Writer


class RestoreNote(msgspec.Struct, frozen=True):
    incarnation: str
    bases: list[int]
    """For each shard, the message number after which rescued messages, and then the new tail, begin."""
    last_sealed: list[SealedNote | None]
    """The sealer's notes as the restore found them."""
    stage: str = "rescuing"
    """`rescuing` while the old streams still matter; then `announcing`, and `done`."""


async def read_restore(hot: Reader) -> RestoreNote | None:
    return await read_note(hot, "restore", RestoreNote)


async def note_restore(hot: Writer, note: RestoreNote) -> RestoreNote:
    return await update_note(hot, "restore", RestoreNote, lambda old: note)
