"""Opens a store as a reader or a writer. This makes no request, so no outage can stop it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ebbtide.config.urls import StoreUrl
from ebbtide.stores.backend import Backend
from ebbtide.stores.base import Reader, Writer
from ebbtide.stores.directory import DirectoryBackend
from ebbtide.stores.handles import ReadHandle, WriteHandle
from ebbtide.stores.retry import Retry
from ebbtide.telemetry.store_metrics import StoreMetrics

_DEFAULT_RETRY = Retry()


@asynccontextmanager
async def open_reader(
    url: StoreUrl, metrics: StoreMetrics, *, retry: Retry = _DEFAULT_RETRY
) -> AsyncIterator[Reader]:
    async with _open_backend(url, create=False) as backend:
        yield ReadHandle(url, backend, metrics, retry)


@asynccontextmanager
async def open_writer(
    url: StoreUrl, metrics: StoreMetrics, create: bool = False, *, retry: Retry = _DEFAULT_RETRY
) -> AsyncIterator[Writer]:
    """`create` makes a directory store's root. It never makes a bucket."""
    async with _open_backend(url, create) as backend:
        yield WriteHandle(url, backend, metrics, retry)


@asynccontextmanager
async def _open_backend(url: StoreUrl, create: bool) -> AsyncIterator[Backend]:
    backend = _backend_for(url)
    try:
        if create and isinstance(backend, DirectoryBackend):
            await backend.make_root()
        yield backend
    finally:
        await backend.close()


def _backend_for(url: StoreUrl) -> Backend:
    if url.scheme == "file":
        return DirectoryBackend(url)
    # Either SDK is imported only where it is used; aioboto3 takes longer than all the rest of a service.
    if url.scheme != "s3" or url.driver == "obstore":
        from ebbtide.stores.cloud import CloudBackend

        return CloudBackend(url)
    from ebbtide.stores.s3 import S3Backend

    return S3Backend(url)
