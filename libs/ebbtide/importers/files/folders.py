"""The files that a folder stands for."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.domain.errors import UsageError
from ebbtide.importers.files.source import STANDARD_INPUT

# Excel keeps a lock file `~$NAME` beside a workbook that is open.
_DATA = re.compile(
    r"(?!~\$)([^.]*|.*\.(json|jsonl|ndjson|csv|tsv|txt|log|xlsx|parquet)(\.\d+)?)(\.(gz|gzip|zst|zstd))?",
    re.I,
)


@dataclass(frozen=True)
class FoundFiles:
    """The files to import, and those in the same folders that hold no data."""

    files: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def find_files(paths: Iterable[str]) -> FoundFiles:
    found = FoundFiles()
    for path in paths:
        if path == STANDARD_INPUT or not os.path.isdir(path):
            found.files.append(path)
            continue
        before = len(found.files)
        for file in _below(Path(path), ()):
            is_data = file.is_file() and _DATA.fullmatch(file.name)
            (found.files if is_data else found.passed_over).append(str(file))
        if len(found.files) == before:
            raise UsageError(f"the folder {path} holds no JSON, CSV, xlsx or Parquet file")
    return found


def _below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(folder.iterdir(), key=_as_counted):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _below(entry, (*above, real))
        else:
            yield entry


def _as_counted(path: Path) -> tuple[str, str]:
    """2.json comes before 10.json."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name), path.name
