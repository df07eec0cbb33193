"""What planners know of an execution."""

from dataclasses import dataclass, field

from ebbtide.domain.manifest import Segment, Tombstone
from ebbtide.domain.parts import PartRef
from ebbtide.domain.summary import Summary


@dataclass(frozen=True, slots=True)
class ExtentInfo:
    """An execution's records in one part."""

    part: PartRef
    min_sequence: int
    max_sequence: int
    record_count: int
    raw_bytes: int
    set_aside: bool = False


@dataclass(frozen=True, slots=True)
class Failure:
    """Why the last attempt to archive an execution failed."""

    stage: str
    error: str
    key: str


@dataclass(slots=True, kw_only=True)
class ExecutionInfo:
    """An execution as the views see it."""

    execution_id: str
    shard: int
    summary: Summary | None
    last_sequence: int
    left_hot_through: int
    """The highest sequence that is no longer in any part."""
    archived_through: int
    archived_at: int | None
    packed_records: int | None = None
    """Set if it lies in packs, and then `segments` is empty. 0 if the count is not known."""
    sequence_sum: int | None = None
    """Of the packed records, as `add_sequences` gives it, if it is known."""
    segments: list[Segment]
    date_references: list[str]
    removed_through: int
    incomplete: bool
    waits_since: int | None
    started: bool
    """An archiver began on it and did not report back, so the archive may hold more than is known."""
    damage: str | None
    failures: int
    failure: Failure | None
    retry_at: int | None
    tombstone: Tombstone | None = None
    extents: list[ExtentInfo] = field(default_factory=list)

    @property
    def is_archived(self) -> bool:
        return bool(self.segments) or self.packed_records is not None

    @property
    def record_count(self) -> int | None:
        """Of sealed records, with the repeats that archiving is yet to drop. None if it is not known."""
        hot = [extent for extent in self.extents if extent.max_sequence > self.removed_through]
        if self.source == "hot" and not (self.is_archived and self.last_sequence <= self.archived_through):
            return sum(extent.record_count for extent in hot)
        archived = self.packed_records or sum(segment.record_count for segment in self.segments)
        later = sum(extent.record_count for extent in hot if extent.max_sequence > self.archived_through)
        return None if self.packed_records == 0 else archived + later

    @property
    def source(self) -> str:
        return "archive" if self.left_hot_through > self.removed_through else "hot"
