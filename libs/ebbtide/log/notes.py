"""Small JSON objects in a store that several writers update without losing each other's changes."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from ebbtide.domain.errors import Halted
from ebbtide.stores.base import Reader, StoreError, Writer

NOTES_PREFIX = "notes/"
_ATTEMPTS = 10

T = TypeVar("T")


async def read_note(store: Reader, name: str, shape: type[T]) -> T | None:
    stored = await store.get(_key(name))
    return _decode(store, name, stored.data, shape) if stored else None


async def update_note(store: Writer, name: str, shape: type[T], change: Callable[[T | None], T]) -> T:
    for _ in range(_ATTEMPTS):
        stored = await store.get(_key(name))
        old = _decode(store, name, stored.data, shape) if stored else None
        new = change(old)
        if new == old:
            return new
        data = msgspec.json.encode(new) + b"\n"
        if await (
            store.replace(_key(name), data, stored.version) if stored else store.create(_key(name), data)
        ):
            return new
    raise StoreError(f"{_key(name)} in {store.name} keeps changing under us")


def _key(name: str) -> str:
    return f"{NOTES_PREFIX}{name}.json"


def _decode(store: Reader, name: str, data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Halted("note_damaged", f"{_key(name)} in {store.name} is damaged ({error})") from None
