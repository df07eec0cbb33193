"""Writes that are read back, since a store may acknowledge a put and keep nothing, or other bytes."""

from ebbtide.domain.errors import EbbtideError
from ebbtide.stores.base import Reader, Writer


class VerifyFailed(EbbtideError):
    """What was read back is not what was written."""

    code = "verify_failed"


async def put_proven(store: Writer, key: str, data: bytes) -> None:
    """Write under a key that is free, or already holds these bytes. It never overwrites."""
    await store.create(key, data)
    await read_back(store, key, data)


async def read_back(store: Reader, key: str, data: bytes) -> None:
    stored = await store.get(key)
    if stored is None or stored.data != data:
        kept = "nothing" if stored is None else "other bytes"
        raise VerifyFailed(f"{store.name} acknowledged {key}, but holds {kept}")
