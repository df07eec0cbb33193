"""Each store holds a marker that says whose it is, so that no setting can point us at another's data."""

import asyncio
import re
from contextlib import suppress
from random import Random
from typing import Literal

import msgspec

from ebbtide.domain.errors import EbbtideError, NewerFormat, UsageError
from ebbtide.domain.identity import FORMAT_VERSION, PACKED_FORMAT, Identity
from ebbtide.stores.base import Reader, StoreError, StoreFull, Writer
from ebbtide.stores.keys import MARKER_KEY, PACKS_PREFIX

_START_SECONDS = 2
_MARK_ATTEMPTS = 5
Role = Literal["hot", "archive", "replica", "snapshots"]


class WrongStore(UsageError):
    """The store belongs to another log, or has another role."""

    code = "wrong_store"


class UnsafeStore(UsageError):
    """The store lacks a guarantee that Ebbtide relies on."""

    code = "unsafe_store"


class Unmarked(EbbtideError):
    """The store has no marker."""

    code = "store_unmarked"


class Marker(msgspec.Struct, frozen=True):
    """The object that says which log a store belongs to, and in which role."""

    format: int
    log_id: str
    role: str
    shard_count: int
    store_id: str


class _Version(msgspec.Struct):
    """The format number of a marker, which is read first."""

    format: int
    role: object = None


async def read_marker(store: Reader) -> Marker | None:
    stored = await store.get(MARKER_KEY)
    if stored is None:
        return None
    try:
        head = msgspec.json.decode(stored.data, type=_Version)
        version, newest = head.format, PACKED_FORMAT if head.role == "archive" else FORMAT_VERSION
        if version > newest:
            raise NewerFormat(f"{store.name} has format {version}; this release reads {newest}. Upgrade.")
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
        version = FORMAT_VERSION
        if role == "archive":
            # Under an older format, erasure and restore would not look in the packs that are there.
            async for _ in store.list(PACKS_PREFIX):
                version = PACKED_FORMAT
                break
        marker = Marker(version, identity.log_id, role, identity.shard_count, store_id)
        await store.create(MARKER_KEY, msgspec.json.encode(marker) + b"\n")
        return await check_store(store, role, identity)


async def mark_packed(archive: Writer, identity: Identity) -> None:
    """Before the first pack. There is no way back."""
    marker = await check_store(archive, "archive", identity)
    if marker.format < PACKED_FORMAT and (stored := await archive.get(MARKER_KEY)):
        data = msgspec.json.encode(msgspec.structs.replace(marker, format=PACKED_FORMAT)) + b"\n"
        for _ in range(_MARK_ATTEMPTS):
            # Whatever a failed attempt left is replaced too: without its marker the archive is of no use.
            await archive.replace(MARKER_KEY, data, stored.version)
            if (stored := await archive.get(MARKER_KEY) or stored).data == data:
                return
        raise StoreError(f"{archive.name} does not keep {MARKER_KEY} as it was written")


async def refuse_wrong_store(store: Reader, role: Role, identity: Identity) -> None:
    """Another's store stops a service's start; one that is out of reach is tried again later."""
    with suppress(StoreError, Unmarked, TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            await check_store(store, role, identity)


async def refuse_unsafe_store(store: Writer, role: Role, identity: Identity) -> None:
    """`refuse_wrong_store`, and the probe, for a service that is about to write."""
    with suppress(StoreError, Unmarked, TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            await check_store(store, role, identity)
        async with asyncio.timeout(_START_SECONDS):
            await probe_store(store, role)


async def probe_store(store: Writer, role: Role) -> bool:
    """Try two writes that must be refused. False if the store is too full to tell.

    Both offer the marker its own bytes, so a store that takes them is left as it was.
    """
    if store.name.startswith("file://"):
        # The kernel refuses a second link, and the comparing is our own: there is no server to doubt.
        return True
    marker = await store.get(MARKER_KEY)
    if marker is None:
        raise Unmarked(f"the {role} store {store.name} has no marker: has `ebbtide init` run?")
    try:
        if await store.create(MARKER_KEY, marker.data):
            ignored = "create-only writes"
        elif not marker.version or await store.replace(MARKER_KEY, marker.data, _other(marker.version)):
            ignored = "compare-and-swap writes"
        else:
            return True
    except StoreFull:
        # It takes no writes now, and must stay open to the deletes that make room.
        return False
    raise UnsafeStore(
        f"the {role} store {store.name} ignores {ignored}, so one writer could overwrite another's data: "
        "use a server that honours them (for Google Cloud Storage, gs:// and not s3://)"
    )


def _other(version: str) -> str:
    """Of the same form, so that a server refuses it for being wrong, and not for being malformed."""
    return re.sub(r"\w(?=\W*$)", lambda last: "2" if last[0] == "1" else "1", version)
