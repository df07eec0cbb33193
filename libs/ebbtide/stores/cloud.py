"""A store in Google Cloud Storage, Azure Blob Storage or S3, through obstore."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import obstore
from obstore.exceptions import AlreadyExistsError, PreconditionError

from ebbtide.config.urls import StoreUrl
from ebbtide.domain.times import from_datetime
from ebbtide.stores.backend import Transient
from ebbtide.stores.base import Entry, ShortRead, Stored, StoreError
from ebbtide.stores.cloud_clients import Client, build_client
from ebbtide.stores.cloud_errors import (
    SDK_ERRORS,
    code_of,
    says_no_such_key,
    says_wrong_range,
    status_of,
    translate,
)

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult, PutMode

_CONNECTIONS = 128
_DELETES_AT_ONCE = 16
_PAGE_ENTRIES = 1000
_REQUEST_SECONDS = 15.0
_SLOWEST_BYTES_PER_SECOND = 64 * 1024


class CloudBackend:
    """A store that is reached through obstore."""

    def __init__(self, url: StoreUrl) -> None:
        self._url = url
        self._root = f"{url.prefix}/" if url.prefix else ""
        self._client: Client | None = None
        self._slots = asyncio.Semaphore(_CONNECTIONS)

    async def get(self, key: str) -> Stored | None:
        async with self._request(f"read {key}") as client:
            result = await self._download(client, key, {})
            if result is None:
                return None
            # Google's writes are conditional on the generation, and take no notice of an ETag.
            version = result.meta["version"] if self._url.scheme == "gs" else result.meta["e_tag"]
            return Stored(await self._body(result, key), version or "")

    async def get_range(self, key: str, start: int, length: int) -> bytes | None:
        problem = f"{self._url.name}: asked for bytes {start}-{start + length - 1} of {key}, but"
        async with self._request(f"read {key}") as client:
            try:
                result = await self._download(client, key, {"range": (start, start + length)})
            except SDK_ERRORS as error:
                if says_wrong_range(error):
                    raise ShortRead(f"{problem} the object lacks them, or the server sent others") from None
                raise
            if result is None:
                return None
            if result.range != (start, start + length):
                raise ShortRead(f"{problem} the object ends at {result.range[1]}")
            return await self._body(result, key)

    async def size(self, key: str) -> int | None:
        async with self._request(f"read {key}") as client:
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    return (await obstore.head_async(client, self._root + key))["size"]
            except FileNotFoundError:
                # The 404 of a HEAD has no body, so a missing bucket looks like a missing key.
                result = await self._download(client, key, {})
                return None if result is None else result.meta["size"]

    async def pages(self, prefix: str, after: str) -> AsyncGenerator[Sequence[Entry], None]:
        # obstore lists only whole folders, so the rest of the prefix is a place to start and to stop.
        wanted = self._root + prefix
        folder = wanted.rpartition("/")[0]
        start = max(wanted[:-1], self._root + after if after.startswith(prefix) else "")
        async with self._request(f"list {prefix!r}") as client:
            listing = obstore.list(
                client, folder or None, offset=_offset(folder, start), chunk_size=_PAGE_ENTRIES
            )
        while True:
            async with self._request(f"list {prefix!r}"), asyncio.timeout(_REQUEST_SECONDS):
                page = await anext(listing, None)
            if page is None:
                return
            entries = (
                Entry(item["path"][len(self._root) :], item["size"], from_datetime(item["last_modified"]))
                for item in page
                if item["path"].startswith(wanted)
            )
            yield [entry for entry in entries if entry.key > after and await self._is_object(entry)]
            if page and page[-1]["path"][: len(wanted)] > wanted:
                return

    async def space(self) -> None:
        return None

    async def create(self, key: str, data: bytes) -> bool:
        return await self._put(key, data, "create")

    async def replace(self, key: str, data: bytes, version: str) -> bool:
        # MinIO accepts If-Match on a missing key, which would bring a deleted object back.
        if not version or (self._url.scheme == "s3" and await self.size(key) is None):
            return False
        return await self._put(key, data, {"e_tag": version, "version": version})

    async def delete(self, keys: Sequence[str]) -> None:
        """One request a key: obstore ends a bulk delete at the first failure, even an absent key."""
        waiting = iter(keys)
        failures: list[StoreError] = []

        async def work() -> None:
            for key in waiting:
                try:
                    await self._delete(key)
                except StoreError as error:
                    failures.append(error)
                    # The whole batch is tried again, and an outage must not cost a timeout for each key.
                    if isinstance(error, Transient):
                        return

        await asyncio.gather(*(work() for _ in range(min(_DELETES_AT_ONCE, len(keys)))))
        if failures:
            worst = next((error for error in failures if isinstance(error, Transient)), failures[0])
            reasons = "; ".join(str(error).removeprefix(f"{self._url.name}: ") for error in failures)
            raise type(worst)(f"{self._url.name}: {reasons}")

    async def delete_if(self, key: str, version: str) -> None:
        """obstore can't send the condition, so nothing goes."""

    async def close(self) -> None:
        self._client = None

    async def _delete(self, key: str) -> None:
        async with self._request(f"delete {key}") as client:
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    await obstore.delete_async(client, self._root + key)
            except SDK_ERRORS as error:
                # Azure's answer comes inside a batch, from which obstore keeps only the status.
                absent = says_no_such_key(error) or (
                    isinstance(error, FileNotFoundError) and await self._download(client, key, {}) is None
                )
                if not absent:
                    raise

    async def _put(self, key: str, data: bytes, mode: "PutMode") -> bool:
        async with self._request(f"write {key}") as client, asyncio.timeout(_seconds_for(len(data))):
            try:
                await obstore.put_async(client, self._root + key, data, mode=mode, use_multipart=False)
            except (AlreadyExistsError, PreconditionError, FileNotFoundError) as error:
                # obstore calls every 409 "already exists", though most say nothing about the key.
                if status_of(error) == 412 or code_of(error) == "BlobAlreadyExists":
                    return False
                if mode != "create" and says_no_such_key(error):
                    return False
                raise
        return True

    async def _download(self, client: Client, key: str, options: "GetOptions") -> "GetResult | None":
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                return await obstore.get_async(client, self._root + key, options=options)
        except FileNotFoundError as error:
            if says_no_such_key(error):
                return None
            raise

    async def _body(self, result: "GetResult", key: str) -> bytes:
        start, end = result.range
        async with asyncio.timeout(_seconds_for(end - start)):
            data = bytes(await result.buffer_async())
        if len(data) != end - start:
            raise ShortRead(f"{self._url.name}: the server sent {len(data)} of {end - start} bytes of {key}")
        return data

    async def _is_object(self, entry: Entry) -> bool:
        """A console's stand-in for a folder is empty, and obstore takes the slash off its name."""
        return entry.size > 0 or await self.size(entry.key) == 0

    @asynccontextmanager
    async def _request(self, action: str) -> AsyncIterator[Client]:
        try:
            async with self._slots:
                # Not built on opening: a store that lacks credentials must not stop a service's start.
                if self._client is None:
                    self._client = build_client(self._url, os.environ)
                yield self._client
        except StoreError:
            raise
        except SDK_ERRORS as error:
            # The cause is left off, since its text may hold a shared access signature.
            raise translate(error, f"{self._url.name}: can't {action}") from None


def _offset(folder: str, start: str) -> str | None:
    """A place inside the folder, no later than `start`, that obstore sends as it is."""
    offset = re.split(r"[^A-Za-z0-9=_.%~/-]", start[len(folder) :], maxsplit=1)[0].rstrip("./")
    return folder + offset if offset else None


def _seconds_for(size_bytes: int) -> float:
    return _REQUEST_SECONDS + size_bytes / _SLOWEST_BYTES_PER_SECOND
