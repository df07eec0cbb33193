"""Asking a store for the time, by writing a note and seeing how the store dates it."""

from ebbtide.markers.notes import update_note
from ebbtide.stores.base import StoreError, Writer
from ebbtide.stores.keys import NOTES_PREFIX


async def store_time(store: Writer, own_time: int) -> int:
    await update_note(store, "clock", int, lambda old: own_time, mend=True)
    async for entry in store.list(f"{NOTES_PREFIX}clock.json"):
        return entry.written_at
    raise StoreError(f"{store.name} does not list the note that it has just taken")
