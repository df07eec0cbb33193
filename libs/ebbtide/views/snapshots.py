"""Snapshots of the views: zstd JSON lines in numbered chunks, and a list of their digests, written last."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from sqlalchemy import Connection, Table, insert, select

from ebbtide.domain.errors import EbbtideError, NewerFormat
from ebbtide.domain.identity import FORMAT_VERSION, Identity
from ebbtide.stores.base import Reader, Writer
from ebbtide.stores.proven import put_proven
from ebbtide.views.log import read_progress
from ebbtide.views.reset import empty_tables, furthest_position, set_catching_up
from ebbtide.views.tables import metadata

SNAPSHOTS_PREFIX = "views/"
_LIST_NAME = "snapshot.json"
_CHUNK_BYTES = 8 * 1024 * 1024
_ROWS_AT_ONCE = 1000


class SnapshotDamaged(EbbtideError):
    """A snapshot fails its digests, or can't be decoded."""

    code = "snapshot_damaged"


class Snapshot(msgspec.Struct, frozen=True):
    """The list of one snapshot's chunks."""

    format: int
    folder: str
    position: int
    chunks: list[str]
    """Each chunk's SHA-256."""

    @property
    def key(self) -> str:
        return self.folder + _LIST_NAME

    def chunk_key(self, number: int) -> str:
        return f"{self.folder}{number:06d}.jsonl.zst"


class _Signed(msgspec.Struct):
    """A snapshot's list, with its own digest."""

    snapshot: msgspec.Raw
    sha256: str


def position_of(key: str, identity: Identity) -> int | None:
    """Return the position of the snapshot that a key belongs to; None if it is from before a restore."""
    incarnation, _, rest = key.removeprefix(SNAPSHOTS_PREFIX).partition("/")
    return int(rest[:20]) if incarnation == identity.incarnation and rest[:20].isdecimal() else None


def dump(connection: Connection, identity: Identity, scratch: Path, token: int) -> Snapshot:
    """Write the chunks into a scratch folder, from one transaction."""
    position = read_progress(connection, identity).position
    digests = []
    for number, chunk in enumerate(_chunks(connection)):
        data = zstandard.ZstdCompressor(level=3).compress(chunk)
        (scratch / str(number)).write_bytes(data)
        digests.append(hashlib.sha256(data).hexdigest())
    folder = f"{SNAPSHOTS_PREFIX}{identity.incarnation}/{position:020d}-{token:08x}/"
    return Snapshot(FORMAT_VERSION, folder, position, digests)


def load(connection: Connection, snapshot: Snapshot, scratch: Path, catch_up_to: int) -> None:
    incarnation = snapshot.folder.removeprefix(SNAPSHOTS_PREFIX).partition("/")[0]
    catch_up_to = max(catch_up_to, furthest_position(connection, incarnation))
    empty_tables(connection)
    for number in range(len(snapshot.chunks)):
        for line in (
            zstandard.ZstdDecompressor().decompress((scratch / str(number)).read_bytes()).splitlines()
        ):
            name, columns, rows = msgspec.json.decode(line, type=tuple[str, list[str], list[list[Any]]])
            table = metadata.tables.get(name)
            if table is None or not set(columns) <= set(table.columns.keys()):
                raise NewerFormat(
                    f"the snapshot {snapshot.key} is from a later release. Upgrade the projector."
                )
            connection.execute(insert(table), [dict(zip(columns, row, strict=True)) for row in rows])
    set_catching_up(connection, catch_up_to)


async def upload(store: Writer, snapshot: Snapshot, scratch: Path) -> None:
    for number in range(len(snapshot.chunks)):
        await put_proven(store, snapshot.chunk_key(number), (scratch / str(number)).read_bytes())
    listed = msgspec.json.encode(snapshot)
    signed = _Signed(msgspec.Raw(listed), hashlib.sha256(listed).hexdigest())
    await put_proven(store, snapshot.key, msgspec.json.encode(signed))


async def download(store: Reader, key: str, scratch: Path | None) -> Snapshot:
    """Read a snapshot and prove every byte of it. Without a scratch folder, nothing is kept."""
    stored = await store.get(key)
    try:
        signed = msgspec.json.decode(stored.data if stored else b"", type=_Signed)
        if hashlib.sha256(signed.snapshot).hexdigest() != signed.sha256:
            raise SnapshotDamaged(f"{key} does not match its digest")
        snapshot = msgspec.json.decode(signed.snapshot, type=Snapshot)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise SnapshotDamaged(f"{key} is missing, or is not a snapshot") from None
    if snapshot.format > FORMAT_VERSION:
        raise NewerFormat(
            f"{key} has format {snapshot.format}; this release reads {FORMAT_VERSION}. Upgrade."
        )
    for number, digest in enumerate(snapshot.chunks):
        chunk = await store.get(snapshot.chunk_key(number))
        if chunk is None or hashlib.sha256(chunk.data).hexdigest() != digest:
            raise SnapshotDamaged(f"{snapshot.chunk_key(number)} is missing, or does not match its digest")
        if scratch:
            (scratch / str(number)).write_bytes(chunk.data)
    return snapshot


async def snapshot_keys(store: Reader, identity: Identity) -> list[str]:
    """Return the keys of the finished snapshots of this lifecycle stream, newest first."""
    entries = store.list(f"{SNAPSHOTS_PREFIX}{identity.incarnation}/")
    return [entry.key async for entry in entries if entry.key.endswith(_LIST_NAME)][::-1]


def _chunks(connection: Connection) -> Iterator[bytes]:
    chunk = bytearray()
    for table in metadata.sorted_tables:
        # SQLAlchemy's names are a subclass of str, which msgspec refuses.
        names = [str(table.name), [str(column.key) for column in table.columns]]
        for rows in _batches(connection, table):
            chunk += msgspec.json.encode([*names, rows]) + b"\n"
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk)


def _batches(connection: Connection, table: Table) -> Iterator[list[tuple[Any, ...]]]:
    if connection.dialect.name != "sqlite":
        result = connection.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
        yield from ([tuple(row) for row in rows] for rows in result.partitions())
        return
    # The driver's own rows take half the time. Its flags are 0 and 1, which load as flags anywhere.
    driver: Any = connection.connection.dbapi_connection
    with closing(driver.execute(str(select(table).compile(connection)))) as cursor:
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield rows
