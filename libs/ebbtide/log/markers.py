"""Each store holds a marker that says whose it is, so that no setting can point us at another's data."""

import asyncio
from contextlib import suppress
from random import Random
from typing import Literal

import msgspec

from ebbtide.domain.errors import EbbtideError, NewerFormat, UsageError
from ebbtide.domain.identity import FORMAT_VERSION, Identity
from ebbtide.stores.base import Reader, StoreError, Writer

MARKER_KEY = "ebbtide.json"
_START_SECONDS = 2
Role = Literal["hot", "archive", "replica", "snapshots"]


class WrongStore(UsageError):
    code = "wrong_store"


class Unmarked(EbbtideError):
    code = "store_unmarked"


class Marker(msgspec.Struct, frozen=True):
    format: int
    log_id: str
    role: str
    shard_count: int
    store_id: str


class _Version(msgspec.Struct):
    format: int


async def read_marker(store: Reader) -> Marker | None:
    stored = await store.get(MARKER_KEY)
    if stored is None:
        return None
    try:
        version = msgspec.json.decode(stored.data, type=_Version).format
        if version > FORMAT_VERSION:
            raise NewerFormat(
                f"{store.name} has format {version}; this release reads {FORMAT_VERSION}. Upgrade."
            )
        return msgspec.json.decode(stored.data, type=Marker)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise WrongStore(f"{MARKER_KEY} in {store.name} is not a marker ({error})") from None


async def check_store(store: Reader, role: Role, identity: Identity) -> Marker:
    marker = await read_marker(store)
    if marker is None:
        raise Unmarked(
            f"the {role} store {store.name} has no marker: is it mounted, and has `ebbtide init` run?"
        )
    if marker.log_id != identity.log_id:
        raise WrongStore(f"the {role} store {store.name} belongs to another log ({marker.log_id})")
    if marker.role != role:
        raise WrongStore(f"{store.name} is this log's {marker.role} store, and can't be its {role} store")
    if marker.shard_count != identity.shard_count:
        raise WrongStore(f"{store.name} has {marker.shard_count} shards; EBBTIDE_SHARD_COUNT can't change")
    return marker


async def claim_store(store: Writer, role: Role, identity: Identity, random: Random) -> Marker:
    """Check a store's marker, first writing one if it has none."""
    try:
        return await check_store(store, role, identity)
    except Unmarked:
        store_id = f"{random.getrandbits(64):016x}"
        marker = Marker(FORMAT_VERSION, identity.log_id, role, identity.shard_count, store_id)
        await store.create(MARKER_KEY, msgspec.json.encode(marker) + b"\n")
        return await check_store(store, role, identity)


async def refuse_wrong_store(store: Reader, role: Role, identity: Identity) -> None:
    """Another's store stops a service's start; one that is out of reach is tried again later."""
    with suppress(StoreError, Unmarked, TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            await check_store(store, role, identity)
