import asyncio
import errno
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from ebbtide.config.urls import parse_store_url
from ebbtide.stores.base import StoreError, StoreFull
from ebbtide.stores.destructive import Deleter
from ebbtide.stores.factory import open_writer
from ebbtide.stores.keys import STAGING
from ebbtide.telemetry.store_metrics import StoreMetrics
from tests.support.unlocked import open_deleter

PROGRAM = """
import asyncio, os, sys
from prometheus_client import CollectorRegistry
from ebbtide.telemetry.store_metrics import StoreMetrics
from ebbtide.stores.factory import open_writer
from ebbtide.config.urls import parse_store_url
from ebbtide.stores.destructive import unlock

async def pause_in_a_write(store):
    link = os.link
    def paused_link(*args, **kwargs):
        print(flush=True)
        sys.stdin.readline()
        link(*args, **kwargs)
    os.link = paused_link
    assert await store.create("slow", b"slow")

async def count_to_fifty(store):
    print(flush=True)
    sys.stdin.readline()
    added = 0
    while added < 50:
        stored = await store.get("counter")
        added += await unlock(store).replace("counter", b"%d" % (int(stored.data) + 1), stored.version)

async def main():
    async with open_writer(parse_store_url(sys.argv[1]), StoreMetrics(CollectorRegistry())) as store:
        await globals()[sys.argv[2]](store)

asyncio.run(main())
"""


@contextmanager
def other_process(root: Path, job: str) -> Iterator[subprocess.Popen[bytes]]:
    """Yields once the job has paused. It goes on when its input is closed."""
    command = [sys.executable, "-c", PROGRAM, str(root), job]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None and process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.fixture
def root(tmp_path: Path) -> Path:
    return tmp_path / "volume" / "store"


@pytest.fixture
async def store(root: Path, metrics: StoreMetrics) -> AsyncIterator[Deleter]:
    async with open_deleter(parse_store_url(str(root)), metrics, create=True) as opened:
        yield opened


async def test_no_update_is_lost_between_processes(store: Deleter, root: Path) -> None:
    await store.create("counter", b"0")
    with other_process(root, "count_to_fifty") as a, other_process(root, "count_to_fifty") as b:
        await asyncio.gather(asyncio.to_thread(a.communicate), asyncio.to_thread(b.communicate))
    assert (root / "counter").read_bytes() == b"100"


async def test_killed_writers_leave_nothing_to_pile_up(store: Deleter, root: Path) -> None:
    for _ in range(3):
        with other_process(root, "pause_in_a_write") as process:
            process.kill()
        assert len(os.listdir(root / STAGING)) == 1
    assert [entry async for entry in store.list()] == []
    await store.create("next", b"x")
    assert os.listdir(root / STAGING) == []


async def test_a_sleeping_writer_keeps_its_file_however_old(store: Deleter, root: Path) -> None:
    with other_process(root, "pause_in_a_write") as process:
        [unfinished] = (root / STAGING).iterdir()
        os.utime(unfinished, (0, 0))
        await store.create("next", b"x")
        process.communicate()
    assert (root / "slow").read_bytes() == b"slow"


async def test_a_write_syncs_its_file_and_every_folder_above(
    store: Deleter, root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    await store.create("a/b/c", b"x")
    assert synced == [(root / path).stat().st_ino for path in ("a/b/c", "a/b", "a", "")]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
async def test_a_full_volume_is_named_keeps_no_scraps_and_can_be_emptied(
    store: Deleter, root: Path, monkeypatch: pytest.MonkeyPatch, number: int
) -> None:
    def refuse(file: int, data: bytes) -> int:
        raise OSError(number, os.strerror(number))

    await store.create("old", b"x")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", refuse)
        with pytest.raises(StoreFull):
            await store.create("a/b", b"x")
        await store.delete(["old"])
    assert list(root.rglob("*")) == [root / STAGING]


async def test_delete_removes_emptied_folders_but_not_the_root(store: Deleter, root: Path) -> None:
    await store.create("a/b/c", b"x")
    await store.delete(["a/b/c"])
    assert os.listdir(root) == [STAGING]


async def test_writers_survive_deleters_that_empty_their_folder(store: Deleter, root: Path) -> None:
    async def churn(key: str) -> None:
        for _ in range(50):
            assert await store.create(key, b"x")
            assert await store.size(key) == 1
            await store.delete([key])

    await asyncio.gather(*(churn(f"a/b/{n}") for n in range(4)))
    assert os.listdir(root) == [STAGING]


async def test_links_are_not_followed_and_not_taken_for_absence(
    store: Deleter, root: Path, tmp_path: Path
) -> None:
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"x")
    await store.create("plain", b"x")
    (root / "link").symlink_to(outside)
    for call in (store.get("link/file"), store.create("link/new", b"x"), anext(store.list())):
        with pytest.raises(StoreError, match="symbolic link"):
            await call
    with pytest.raises(StoreError, match="link/file"):
        await store.delete(["link/file", "plain"])
    assert os.listdir(outside) == ["file"]
    assert await store.get("plain") is None


async def test_a_root_that_goes_away_is_an_error_until_it_returns(root: Path, metrics: StoreMetrics) -> None:
    async with open_writer(parse_store_url(str(root)), metrics, create=True) as store:
        away = root.rename(root.with_name("away"))
        with pytest.raises(StoreError):
            await store.create("a", b"x")
        away.rename(root)
        assert await store.create("a", b"x")


async def test_a_long_listing_is_whole_and_reads_only_the_folders_it_needs(
    store: Deleter, root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for folder in ("a", "b", "c"):
        (root / folder).mkdir()
    expected = [f"b/{n:04}" for n in range(2500)]
    for key in expected:
        (root / key).touch()
    read, listdir = [], os.listdir

    def recording_listdir(folder: Any) -> list[str]:
        read.append(os.stat(folder).st_ino)
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", recording_listdir)
    assert [entry.key async for entry in store.list("b/")] == expected
    assert read == [(root / "b").stat().st_ino]


async def test_a_directory_reports_the_room_on_its_volume(store: Deleter) -> None:
    space = await store.space()
    assert space is not None and 0 < space.free_bytes <= space.total_bytes


@pytest.mark.parametrize("key", ["taken", "free"])
@pytest.mark.parametrize("number", [errno.EPERM, errno.EOPNOTSUPP])
async def test_a_file_system_without_hard_links_is_named(tmp_path, metrics, monkeypatch, key, number):
    def link(source, name, *, src_dir_fd, dst_dir_fd):
        """As Linux does, it looks at the name before it asks the file system."""
        found = errno.EEXIST if name == "taken" else number
        raise OSError(found, os.strerror(found))

    (tmp_path / "taken").write_bytes(b"old")
    monkeypatch.setattr(os, "link", link)
    async with open_writer(parse_store_url(str(tmp_path)), metrics) as store:
        with pytest.raises(StoreError, match="a hard link was refused") as refusal:
            await store.create(key, b"new")
    assert refusal.value.code == "store_unavailable"
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"old"]
