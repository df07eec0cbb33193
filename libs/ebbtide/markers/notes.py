"""Small JSON objects in a store that several writers update without losing each other's changes."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.stores.base import Reader, StoreError, Writer
from ebbtide.stores.keys import NOTES_PREFIX

_ATTEMPTS = 10

T = TypeVar("T")


class NoteDamaged(Halted):
    """A note in a store can't be decoded."""

    def __init__(self, detail: str) -> None:
        super().__init__(HaltReason.NOTE_DAMAGED, detail)


async def read_note(store: Reader, name: str, shape: type[T]) -> T | None:
    stored = await store.get(_key(name))
    return _decode(store, name, stored.data, shape) if stored else None


async def update_note(
    store: Writer, name: str, shape: type[T], change: Callable[[T | None], T], *, mend: bool = False
) -> T:
    """Return once the store, read back, holds a note that `change` leaves as it is.

    A damaged note is replaced if our own write left it so, or with `mend`.
    """
    for _ in range(_ATTEMPTS):
        stored = await store.get(_key(name))
        try:
            old = _decode(store, name, stored.data, shape) if stored else None
        except NoteDamaged:
            if not mend:
                raise
            old = None
        new = change(old)
        if new == old:
            return new
        data = msgspec.json.encode(new) + b"\n"
        mend |= await (
            store.replace(_key(name), data, stored.version) if stored else store.create(_key(name), data)
        )
    raise StoreError(f"{store.name} does not keep {_key(name)} as it was written")


def _key(name: str) -> str:
    return f"{NOTES_PREFIX}{name}.json"


def _decode(store: Reader, name: str, data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NoteDamaged(f"{_key(name)} in {store.name} is damaged ({error})") from None
