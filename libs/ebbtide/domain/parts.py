"""What planners know of a part: its metadata, never its bytes."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from ebbtide.domain.ranges import Range

PARTS_PREFIX = "parts/"
Origin = Literal["seal", "compact", "restore", "rewrite"]
_NAME = re.compile(r"(\d+)-(seal|compact|restore|rewrite)-([0-9a-f]+)-(\d+)-[0-9a-f]+\.jsonl\.zst")


class PartState(StrEnum):
    """Whether a part is in use, and if not, what ended it. A pruned or compacted part is retired."""

    LIVE = "live"
    PRUNED = "pruned"
    COMPACTED = "compacted"
    SET_ASIDE = "set_aside"


@dataclass(frozen=True, slots=True)
class PartRef:
    """Enough to find a part and to tell whether what was found is it."""

    name: str
    size_bytes: int
    sha256: str
    evicted: bool = False

    @property
    def key(self) -> str:
        return PARTS_PREFIX + self.name


@dataclass(slots=True, kw_only=True)
class PartInfo:
    """A part as the views see it. The `*_bytes` of its contents are counted before compression."""

    name: str
    shard: int = 0
    size_bytes: int
    sha256: str = ""
    record_count: int
    raw_bytes: int
    execution_count: int = 1
    min_sequence: int
    max_sequence: int
    tail_ranges: list[Range] = field(default_factory=list)
    tail_last: int = 0
    """The last tail message of the seal that made it; 0 for a part that was made from others."""
    created_at: int = 0
    oldest_received_at: int = 0
    state: PartState = PartState.LIVE
    local: bool = True
    """Its file is in the hot store, if only until the grace is over."""
    released_at: int | None = None
    released_by: int | None = None
    """The lifecycle sequence of the commit that lets the hot file go."""
    successor: str | None = None
    dropped_records: int = 0
    """Records that compaction left out of the successor."""
    evicted_to: str | None = None
    running_bytes: int = 0
    waiting_bytes: int = 0
    """Of finished executions that are not archived yet."""
    failing_bytes: int = 0
    """Of executions whose archive copy failed or is damaged."""
    removed_bytes: int = 0
    unarchived_records: int = 0
    latest_end: int | None = None
    """When the last of the waiting executions ended; 0 if they are all due at once."""
    refusal: str | None = None
    refusal_detail: str | None = None
    copies: frozenset[str] = frozenset()

    @property
    def live(self) -> bool:
        return self.state == PartState.LIVE

    @property
    def needed_bytes(self) -> int:
        return self.running_bytes + self.waiting_bytes + self.failing_bytes

    @property
    def ref(self) -> PartRef:
        return PartRef(self.name, self.size_bytes, self.sha256, self.evicted_to is not None)


@dataclass(frozen=True, slots=True)
class PartName:
    """What a part's name says of it."""

    shard: int
    origin: str
    incarnation: str
    follows: int


def part_name(shard: int, origin: Origin, incarnation: str, follows: int, token: int) -> str:
    """`follows` is the sequence that the announcement expects, by which a sweep can prove that it lost."""
    return f"{shard}-{origin}-{incarnation[:8]}-{follows:012d}-{token:012x}.jsonl.zst"


def parse_part_name(name: str) -> PartName | None:
    match = _NAME.fullmatch(name)
    return PartName(int(match[1]), match[2], match[3], int(match[4])) if match else None
