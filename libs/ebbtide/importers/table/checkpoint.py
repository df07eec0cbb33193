"""How far a table's import has come. It is written only behind what ingest has acknowledged."""

import fcntl
import hashlib
import os
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

import msgspec

from ebbtide.domain.errors import EbbtideError, NewerFormat, UsageError

FORMAT = 1


class RestartReason(StrEnum):
    """Why an import starts from the first row though it has a checkpoint."""

    OTHER_LOG = "the log is another one, or was restored"
    OTHER_TABLE = "the table or its key is another one"


class Position(msgspec.Struct, frozen=True):
    """How far the import of a table has come."""

    frontier: tuple[str, ...] | None = None
    """The key of the last row that was read in order."""
    low_water: str | None = None
    """Every row whose cursor is below this was sent. Above it, one may still commit late."""
    horizon: int | None = None
    """Any such row is written by this transaction, or a later one."""
    rows: int = 0


class _Stored(msgspec.Struct):
    """The content of a checkpoint file."""

    format: int
    target: str
    source: str
    mapping: str
    position: Position


def default_path(environ: Mapping[str, str], *names: str) -> Path:
    state = Path(environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "ebbtide/imports" / f"{hashlib.sha256(repr(names).encode()).hexdigest()[:24]}.json"


class Checkpoint:
    """The file that holds an import's position.

    `target` names one life of one log, `source` one table, and `mapping` how its rows become events.
    """

    def __init__(self, path: Path, source: str, mapping: str) -> None:
        self.path = path
        self._source = source
        self._mapping = mapping
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = path.with_name(f"{path.name}.lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise EbbtideError(f"another import is using the checkpoint {path}") from None

    def load(self, target: str) -> tuple[Position, RestartReason | None]:
        """Return where to go on, and why if that is the start though there is a checkpoint."""
        try:
            stored = msgspec.json.decode(self.path.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return Position(), None
        except msgspec.DecodeError:
            raise UsageError(
                f"{self.path} is not a checkpoint; name another file, or add --restart"
            ) from None
        if stored.format > FORMAT:
            raise NewerFormat(f"{self.path} is from a later release. Upgrade.")
        if stored.target != target:
            return Position(), RestartReason.OTHER_LOG
        if stored.source != self._source:
            return Position(), RestartReason.OTHER_TABLE
        if stored.mapping != self._mapping:
            raise UsageError(
                f"{self.path} was written with other options, so the same rows would become other events, "
                "and be stored twice. Use the earlier options, or add --restart if that is meant."
            )
        return stored.position, None

    def save(self, target: str, position: Position) -> None:
        fresh = self.path.with_name(f"{self.path.name}.new")
        with fresh.open("wb") as file:
            file.write(msgspec.json.encode(_Stored(FORMAT, target, self._source, self._mapping, position)))
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(self.path)

    def close(self) -> None:
        self._lock.close()
