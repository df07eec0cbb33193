"""A store's note of the tail ranges that were pruned, by which a restore tells a prune from a gap."""

import msgspec

from ebbtide.domain.ranges import Range, union
from ebbtide.markers.notes import read_note, update_note
from ebbtide.stores.base import Reader, Writer


class PrunedNote(msgspec.Struct, frozen=True):
    """The tail ranges of one shard that were pruned."""

    ranges: list[Range] = []
    ever_dropped: bool = False
    """Some records have left the parts, so a restore needs the archive."""


async def read_pruned(store: Reader, shard: int) -> PrunedNote:
    return await read_note(store, f"pruned-{shard}", PrunedNote) or PrunedNote()


async def note_pruned(store: Writer, shard: int, note: PrunedNote) -> None:
    def grown(old: PrunedNote | None) -> PrunedNote:
        old = old or PrunedNote()
        return PrunedNote(union(old.ranges + note.ranges), old.ever_dropped or note.ever_dropped)

    # Each writer brings all the ranges that it knows, so a damaged note is simply written anew.
    await update_note(store, f"pruned-{shard}", PrunedNote, grown, mend=True)
