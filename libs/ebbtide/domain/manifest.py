"""The manifest: the one register of an archived execution."""

from enum import StrEnum

import msgspec

SCHEMA_VERSION = 1


class Segment(msgspec.Struct, frozen=True):
    """One object of an execution's archived records."""

    data_key: str
    data_sha256: str
    record_count: int
    min_sequence: int
    max_sequence: int
    size_bytes: int = 0


class RemovalCause(StrEnum):
    """Why an execution was removed: on request, or by the policy."""

    ERASED = "erased"
    EXPIRED = "expired"


class Tombstone(msgspec.Struct, frozen=True):
    """The mark of a removal: records up to `through` are gone."""

    cause: RemovalCause
    through: int
    removed_at: str
    reason: str = ""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The list of an archived execution's segments.

    Every record up to `covered_through` is in a segment, a repeat, or under the tombstone.
    """

    schema_version: int = SCHEMA_VERSION
    execution_id: str
    status: str
    workflow: str | None = None
    kind: str | None = None
    labels: dict[str, str] = {}
    parent_id: str | None = None
    refs: list[str] = []
    started_at: str | None = None
    completed_at: str | None = None
    archived_at: str | None = None
    record_count: int
    min_sequence: int
    max_sequence: int
    covered_through: int
    segments: list[Segment]
    date_references: list[str] = []
    tombstone: Tombstone | None = None
    incomplete: bool = False
    pack: str = ""
    """The newest pack that it was put together from. A manifest object has none."""

    @property
    def removed_through(self) -> int:
        return self.tombstone.through if self.tombstone else 0

    @property
    def data_key(self) -> str | None:
        return self.segments[0].data_key if self.segments else None
