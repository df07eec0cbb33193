"""Writes that are read back, since a store may acknowledge a put and keep nothing, or other bytes."""

from ebbtide.domain.errors import EbbtideError
from ebbtide.stores.base import Writer


class VerifyFailed(EbbtideError):
    code = "verify_failed"


async def put_proven(store: Writer, key: str, data: bytes) -> None:
    """Make the key hold these bytes, replacing any others: only for a key that has one right content."""
    if not await store.create(key, data):
        stored = await store.get(key)
        if stored is not None and stored.data == data:
            return
        if stored is not None:
            await store.replace(key, data, stored.version)
    await read_back(store, key, data)


async def read_back(store: Writer, key: str, data: bytes) -> None:
    stored = await store.get(key)
    if stored is None or stored.data != data:
        kept = "nothing" if stored is None else "other bytes"
        raise VerifyFailed(f"{store.name} acknowledged {key}, but holds {kept}")
