"""Where an export goes. A file or a folder gets its name only once it is whole."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ebbtide.domain.errors import UsageError

BROKEN_OFF = b"\nINCOMPLETE: this export failed before its end\n"


@contextmanager
def whole_file(path: Path | None) -> Iterator[BinaryIO]:
    """Without a path, standard output."""
    if path is None:
        with _marked_if_broken(sys.stdout.buffer) as stream:
            yield stream
    elif path.is_dir():
        raise UsageError(f"{path} is a folder; give --output the name of a file")
    elif path.exists() and not path.is_file():
        # Renaming would replace the pipe or the device itself.
        with path.open("wb") as device, _marked_if_broken(device) as stream:
            yield stream
    else:
        path = path.resolve()
        partial = _partial(path)
        try:
            with partial.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} already exists; give --output a new or empty folder")
    path = path.resolve()
    partial = _partial(path)
    partial.mkdir()
    try:
        if path.exists():
            shutil.copymode(path, partial)
        yield partial
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial(path: Path) -> Path:
    if not path.parent.is_dir():
        raise UsageError(f"the folder {path.parent} does not exist")
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")


@contextmanager
def _marked_if_broken(stream: BinaryIO) -> Iterator[BinaryIO]:
    """What went into a pipe can't be taken back, so a failure ends it with a line that `import` refuses."""
    try:
        yield stream
    except UsageError:
        raise  # Nothing was written.
    except BaseException:
        with suppress(OSError):
            stream.write(BROKEN_OFF)
            stream.flush()
        raise
    stream.flush()
