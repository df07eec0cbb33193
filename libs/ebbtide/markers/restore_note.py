"""The hot store's note of a restore, by which one that was cut short is resumed and never served."""

from enum import StrEnum

import msgspec

from ebbtide.markers.notes import read_note, update_note
from ebbtide.markers.rewind import SealedNote
from ebbtide.stores.base import Reader, Writer


class RestoreStage(StrEnum):
    """How far a restore has come. The old streams matter only while it is rescuing."""

    RESCUING = "rescuing"
    ANNOUNCING = "announcing"
    DONE = "done"


class RestoreNote(msgspec.Struct, frozen=True):
    """What a restore has decided, and how far it has come."""

    incarnation: str
    bases: list[int]
    """For each shard, the message number after which rescued messages, and then the new tail, begin."""
    last_sealed: list[SealedNote | None]
    """The sealer's notes as the restore found them."""
    expected: list[int]
    """For each shard, the last message known to have been sealed. A resumed restore must find as much."""
    replaces: str = ""
    """The incarnation that NATS held, if any. No other is ever removed."""
    stage: RestoreStage = RestoreStage.RESCUING
    generation: int = 0
    forked_at: int | None = None
    """If a store is ahead of the node: what the node received after this has sequences that are taken."""
    ahead: list[str] = []
    """The names of the stores that were ahead then."""


class _Begun(msgspec.Struct, frozen=True):
    """The message after which a restore began a shard's tail."""

    through: int


async def read_begun(replica: Reader, shard: int) -> int:
    """Return the message after which the latest restore from this replica began its tail."""
    note = await read_note(replica, f"restored-{shard}", _Begun)
    return note.through if note else 0


async def note_begun(replica: Writer, shard: int, through: int) -> None:
    await update_note(
        replica, f"restored-{shard}", _Begun, lambda old: _Begun(max(through, old.through if old else 0))
    )


async def read_restore(hot: Reader) -> RestoreNote | None:
    return await read_note(hot, "restore", RestoreNote)


async def note_restore(hot: Writer, note: RestoreNote) -> RestoreNote:
    return await update_note(hot, "restore", RestoreNote, lambda old: note)
