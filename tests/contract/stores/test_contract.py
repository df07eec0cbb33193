"""What every back end must do."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from ebbtide.archive.keys import manifest_key
from ebbtide.archive.trail import ArchivedHolds
from ebbtide.config.urls import StoreUrl, parse_store_url
from ebbtide.deletion.executions import ArchiveRemoval
from ebbtide.domain.times import SECOND
from ebbtide.stores.base import Entry, Reader, ShortRead, Stored, StoreError
from ebbtide.stores.destructive import Deleter
from ebbtide.stores.factory import open_reader, open_writer
from ebbtide.stores.keys import InvalidKey
from ebbtide.telemetry.store_metrics import StoreMetrics
from tests.soak.simulation.memory import MemoryBackend
from tests.support.scene import Scene, Store, removal
from tests.support.unlocked import open_deleter


@pytest.fixture(params=["file", "s3", "s3-obstore", "gcs", "azure", "memory"])
def url(request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> StoreUrl:
    if request.param == "memory":
        buckets = {"memory": MemoryBackend(), "no-such-bucket": MemoryBackend(exists=False)}
        monkeypatch.setattr("ebbtide.stores.factory._backend_for", lambda url: buckets[url.bucket])
        return parse_store_url("s3://memory")
    if request.param == "file":
        return parse_store_url(str(tmp_path))
    server, _, driver = request.param.partition("-")
    return replace(parse_store_url(request.getfixturevalue(f"{server}_url")), driver=driver or None)


@pytest.fixture
async def store(url: StoreUrl, metrics: StoreMetrics) -> AsyncIterator[Deleter]:
    async with open_deleter(url, metrics) as opened:
        yield opened


async def keys(store: Reader, prefix: str = "", after: str = "") -> list[str]:
    return [entry.key async for entry in store.list(prefix, after)]


async def present(store: Reader, key: str) -> Stored:
    stored = await store.get(key)
    assert stored is not None
    return stored


@pytest.mark.parametrize("size", [0, 1, 3_000_000])
async def test_an_object_reads_back_and_is_never_created_twice(store: Deleter, size: int) -> None:
    data = os.urandom(size)
    assert await store.create("a/b", data)
    assert not await store.create("a/b", data + b"other")
    assert (await present(store, "a/b")).data == data
    assert await store.size("a/b") == size
    assert [entry async for entry in store.list()] == [Entry("a/b", size)]


@pytest.mark.parametrize("key", ["missing", "no/such/folder", "a", "a/b/below"])
async def test_an_absent_object_is_none(store: Deleter, key: str) -> None:
    await store.create("a/b", b"data")
    assert await store.get(key) is None
    assert await store.get_range(key, 0, 1) is None
    assert await store.get_range(key, 0, 0) is None
    assert await store.size(key) is None


async def test_a_missing_root_or_bucket_is_an_error_and_stays_missing(
    url: StoreUrl, metrics: StoreMetrics
) -> None:
    gone = (
        replace(url, path=f"{url.path}/gone")
        if url.scheme == "file"
        else replace(url, bucket="no-such-bucket")
    )
    async with open_deleter(gone, metrics) as store:
        for call in (
            lambda: store.create("a/b", b"data"),
            lambda: store.replace("a/b", b"data", "version"),
            lambda: store.delete(["a/b"]),
            lambda: store.get("a/b"),
            lambda: store.get_range("a/b", 0, 1),
            lambda: store.size("a/b"),
            lambda: keys(store, "a/"),
        ):
            with pytest.raises(StoreError, match="does not exist"):
                await call()


async def test_a_range_is_exact_or_an_error(store: Deleter) -> None:
    await store.create("digits", b"0123456789")
    for start, length in [(0, 10), (3, 4), (9, 1), (4, 0)]:
        assert await store.get_range("digits", start, length) == b"0123456789"[start : start + length]
    for start, length in [(0, 11), (8, 5), (10, 1), (50, 5), (0, 2**40)]:
        with pytest.raises(ShortRead):
            await store.get_range("digits", start, length)


async def test_one_of_many_racing_creates_wins(store: Deleter) -> None:
    won = await asyncio.gather(*(store.create("a/b", b"%d" % n) for n in range(16)))
    assert sum(won) == 1
    assert (await present(store, "a/b")).data == b"%d" % won.index(True)


async def test_one_of_many_racing_replaces_wins(store: Deleter) -> None:
    await store.create("a/b", b"first")
    version = (await present(store, "a/b")).version
    won = await asyncio.gather(*(store.replace("a/b", b"%d" % n, version) for n in range(16)))
    assert sum(won) == 1
    assert (await present(store, "a/b")).data == b"%d" % won.index(True)


async def test_replace_does_not_bring_back_a_deleted_object(store: Deleter) -> None:
    await store.create("a/b", b"first")
    version = (await present(store, "a/b")).version
    await store.delete(["a/b"])
    assert not await store.replace("a/b", b"second", version)
    assert await keys(store) == []


async def test_listing_is_in_byte_order_from_any_prefix_and_position(store: Deleter) -> None:
    written = sorted(["a-b", "a.b/c", "a/b", "a/c/d", "a/c-d", "a0", "B", "b/a", "a%2Fb/c", "a=b~/c"])
    await asyncio.gather(*(store.create(key, b"x") for key in written))
    for prefix in ["", "a", "a/", "a/c", "a/c/", "a/b/", "a%", "none/", "z"]:
        for after in ["", "a", "a-b", "a.", "a/", "a/b", "a/c/", "a/c/d", "a0", "z"]:
            expected = [key for key in written if key.startswith(prefix) and key > after]
            assert await keys(store, prefix, after) == expected, (prefix, after)


async def test_long_and_escaped_keys_stay_apart(store: Deleter) -> None:
    ids = ["a%2Fb", "a%252Fb", "..", "%2E%2E", "a%20b", "a+b", "%F0%9F%8C%8A" * 17 + "~0123456789abcdef"]
    written = sorted(f"execution_id={name}/manifest.json" for name in ids)
    for key in written:
        assert await store.create(key, key.encode())
    assert await keys(store) == written
    for index, key in enumerate(written):
        assert await keys(store, key.removesuffix("manifest.json")) == await keys(store, key) == [key]
        assert await keys(store, "execution_id=", key) == written[index + 1 :]
    assert [(await present(store, key)).data.decode() for key in written] == written
    await store.delete(written)
    assert await keys(store) == []


@pytest.mark.parametrize("key", ["", "/a", "../a", "a/../../b", "a//b", "a/", "a\0", ".staging/a", "x" * 256])
async def test_a_key_that_could_leave_the_store_is_refused(store: Deleter, key: str) -> None:
    deletes = store.delete([key]), store.delete_if(key, "version")
    for call in (store.get(key), store.create(key, b"x"), *deletes, keys(store, f"{key}/")):
        with pytest.raises(InvalidKey):
            await call


async def test_delete_takes_only_the_named_objects_and_accepts_absent_ones(store: Deleter) -> None:
    for key in ("a/1", "a/2", "b/1"):
        await store.create(key, b"x")
    await store.delete([])
    await store.delete(["a/1", *(f"absent/{n}" for n in range(1001)), "b/1"])
    assert await keys(store) == ["a/2"]


async def test_a_conditional_delete_takes_the_version_that_it_names_or_nothing(
    store: Deleter, url: StoreUrl
) -> None:
    for key in ("a/1", "a/2"):
        await store.create(key, b"x")
    version = (await present(store, "a/1")).version
    await store.delete_if("absent", version)
    await store.delete_if("a/1", version)
    sends_the_condition = url.scheme in ("file", "s3") and url.driver != "obstore"
    assert await keys(store) == (["a/2"] if sends_the_condition else ["a/1", "a/2"])


async def test_a_tombstone_is_dropped_only_where_a_stale_delete_is_refused(
    store: Deleter, url: StoreUrl
) -> None:
    """MinIO ignores the condition, and obstore can't send it. Neither may cost a history."""
    await store.create("a", b"first")
    stale = (await present(store, "a")).version
    await store.replace("a", b"second", stale)
    await store.delete_if("a", stale)
    if spared := await store.get("a"):
        await store.delete_if("a", spared.version)
    honoured = spared is not None and await store.get("a") is None
    assert honoured or url.scheme != "file"

    model = Store("archive")
    model.put_history("expired", removed_through=5)
    model.put_history("run-again", [6], removed_through=5)
    await store.delete(["a"])
    for key, data in model.data.items():
        await store.create(key, data)
    removals = [removal("expired", 5), removal("run-again", 5)]
    dropped = await ArchiveRemoval(
        store, ArchivedHolds(store, [], scene := Scene()), False, True, scene.agreement
    ).drop_tombstones(removals)
    assert dropped == (removals[:1] if honoured else [])
    assert {key: (await present(store, key)).data for key in await keys(store)} == {
        key: data for key, data in model.data.items() if not (honoured and key == manifest_key("expired"))
    }


async def test_an_entry_is_dated_by_its_last_write(store: Deleter) -> None:
    before = time.time_ns() // 1000
    await store.create("a", b"first")
    [first] = [entry.written_at async for entry in store.list()]
    await store.replace("a", b"second", (await present(store, "a")).version)
    [second] = [entry.written_at async for entry in store.list()]
    # Some servers give whole seconds, and a container's clock may differ a little from ours.
    assert before - 5 * SECOND <= first <= second <= time.time_ns() // 1000 + 5 * SECOND


async def test_each_put_is_timed_and_counted_once(
    store: Deleter, url: StoreUrl, registry: CollectorRegistry
) -> None:
    await store.create("a", b"123")
    await store.create("a", b"123")
    await store.replace("a", b"12345", (await present(store, "a")).version)
    await store.get_range("a", 0, 1)

    def puts(outcome: str) -> float | None:
        return registry.get_sample_value(
            "ebbtide_object_store_put_total", {"backend": url.scheme, "outcome": outcome}
        )

    assert (puts("ok"), puts("already_present"), puts("failed")) == (2, 1, 0)
    assert registry.get_sample_value("ebbtide_object_store_put_seconds_count") == 3
    assert registry.get_sample_value("ebbtide_store_bytes_written_total") == 8
    assert registry.get_sample_value("ebbtide_store_bytes_read_total") == 4


def test_every_put_series_exists_from_the_start(metrics: StoreMetrics, registry: CollectorRegistry) -> None:
    for backend in ("file", "s3", "gs", "az"):
        for outcome in ("ok", "already_present", "failed"):
            labels = {"backend": backend, "outcome": outcome}
            assert registry.get_sample_value("ebbtide_object_store_put_total", labels) == 0
    assert registry.get_sample_value("ebbtide_object_store_put_seconds_count") == 0


async def test_a_handle_lacks_the_powers_it_was_not_given(url: StoreUrl, metrics: StoreMetrics) -> None:
    async with open_reader(url, metrics) as reader, open_writer(url, metrics) as writer:
        assert not any(hasattr(reader, power) for power in ("create", "replace", "delete"))
        assert not any(hasattr(writer, power) for power in ("delete", "delete_if"))
