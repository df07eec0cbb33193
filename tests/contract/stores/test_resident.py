import os

import pytest

from ebbtide.stores.resident import MAX_BYTES, ResidentFiles


@pytest.fixture
def root(disk_path):
    (disk_path / "root/a").mkdir(parents=True)
    (disk_path / "root/a/b").write_bytes(b"0123456789")
    return disk_path / "root"


@pytest.fixture
def files(root):
    files = ResidentFiles(str(root))
    assert files.read("a/b") is None, "nothing is opened before the volume is known to be local"
    descriptor = os.open(root, os.O_RDONLY)
    files.note_root(descriptor)
    os.close(descriptor)
    if not any(files.read("a/b") for _ in range(10)):
        pytest.skip("this kernel or volume has no reads that refuse to wait")
    return files


def test_a_range_is_whole_or_left_to_the_usual_way(files, root):
    assert files.read("a/b", 2, 3) == b"234"
    assert files.read("a/b", 8, 3) is None
    (root / "large").write_bytes(bytes(MAX_BYTES + 1))
    assert files.read("large") is None
    assert files.read("large", MAX_BYTES, 1) == b"\0"


def test_links_folders_and_pipes_are_never_read(files, root):
    (root / "file").symlink_to("a/b")
    (root / "folder").symlink_to("a")
    os.mkfifo(root / "pipe")
    assert (root / "file").read_bytes() == (root / "folder/b").read_bytes()
    for key in ("file", "folder/b", "pipe", "a", "../root/a/b", "absent"):
        assert files.read(key) is None


def test_nothing_is_remembered_and_no_descriptor_is_kept(files, root):
    before = len(os.listdir("/proc/self/fd"))
    (root / "new").write_bytes(b"new")
    (root / "new").rename(root / "a/b")
    assert files.read("a/b") == b"new"
    root.rename(root.with_name("unmounted"))
    assert files.read("a/b") is None
    assert len(os.listdir("/proc/self/fd")) <= before
