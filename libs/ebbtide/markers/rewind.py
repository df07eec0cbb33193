"""Noticing that NATS came back empty or older than the parts beside it."""

import msgspec

from ebbtide.bus.bus import Bus
from ebbtide.bus.stream import LARGE_BYTES, Stream, StreamState
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.markers.notes import NoteDamaged, read_note, update_note
from ebbtide.stores.base import Reader, Writer

REMEDY = "Stop the services and run `ebbtide restore`."


class SealedNote(msgspec.Struct, frozen=True):
    """The last sealed tail message, and the fact that announced it."""

    message: int
    message_time: int
    fact: int
    incarnation: str


async def read_sealed_note(hot: Reader, shard: int) -> SealedNote | None:
    try:
        return await read_note(hot, f"sealed-{shard}", SealedNote)
    except NoteDamaged as error:
        remedy = "Unless NATS's data was replaced or rolled back, `ebbtide seal --force` writes it anew."
        raise NoteDamaged(f"{error}, so a rewind would go unseen. {remedy}") from None


async def note_sealed(hot: Writer, shard: int, note: SealedNote, *, mend: bool = False) -> None:
    def newest(old: SealedNote | None) -> SealedNote:
        return old if old and old.message > note.message else note

    await update_note(hot, f"sealed-{shard}", SealedNote, newest, mend=mend)


async def check_not_rewound(bus: Bus, hot: Reader, shard: int) -> None:
    """Raises Halted if the streams disagree with the hot store's note."""
    note = await read_sealed_note(hot, shard)
    if note is None:
        return
    await check_message(bus.tails[shard], note.message, note.message_time)
    last_seal = await bus.lifecycle.stream.last_on(bus.names.fact("PartSealed", shard))
    if note.incarnation != bus.identity.incarnation or last_seal is None or last_seal.sequence < note.fact:
        raise Halted(
            HaltReason.REWIND,
            f"the lifecycle stream has lost the seal of tail message {note.message}. {REMEDY}",
        )


async def check_message(stream: Stream, sequence: int, time: int) -> None:
    """Raises Halted unless the stream once held this very message. A trimmed one can't disagree."""
    if sequence == 0:
        return
    state = await stream.state()
    if state.last < sequence:
        raise Halted(
            HaltReason.REWIND,
            f"{stream.name} ends at message {state.last}, but once had {sequence}. {REMEDY}",
        )
    if sequence < state.first:
        return
    if await time_of_message(stream, sequence, state) not in (None, time):
        raise Halted(
            HaltReason.REWIND, f"message {sequence} of {stream.name} is not the one it once had. {REMEDY}"
        )


async def time_of_message(stream: Stream, sequence: int, state: StreamState) -> int | None:
    if state.size_bytes > state.messages * LARGE_BYTES:
        message = next(iter(await stream.fetch(sequence, sequence, headers_only=True)), None)
    else:
        message = await stream.get(sequence)
    return message.time if message else None
