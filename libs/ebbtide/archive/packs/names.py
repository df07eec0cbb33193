"""A pack's name, which says enough to pass most packs over, and holds the digest of its index."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from ebbtide.domain.packs import PackRow
from ebbtide.domain.times import format_date
from ebbtide.stores import keys

PACKS_PREFIX = keys.PACKS_PREFIX
INDEXES_PREFIX, EVENTS_PREFIX = "packs/executions/", "packs/events/"
_SUFFIX = ".parquet"
_DIGEST_CHARACTERS = 32
_NAME = re.compile(r"(\d{19})-(\d{19})-(\d{8})-(\d{8})-[0-9a-f]{32}")


class Bounds(NamedTuple):
    """The least and greatest `covered_through` of a pack's rows, and likewise their start, as YYYYMMDD."""

    low: int
    high: int
    first_date: str
    last_date: str


def pack_name(rows: Sequence[PackRow], index: bytes) -> str:
    covered = [row.covered_through for row in rows]
    starts = [row.summary.started_at for row in rows if row.summary] or [0]
    first, last = (format_date(each).replace("-", "") for each in (min(starts), max(starts)))
    return f"{min(covered):019d}-{max(covered):019d}-{first}-{last}-{_digest(index)}"


def bounds_of(name: str) -> Bounds:
    low, high, first, last, _ = name.split("-")
    return Bounds(int(low), int(high), first, last)


def is_its_index(name: str, data: bytes) -> bool:
    return name.endswith(_digest(data))


def index_key(name: str) -> str:
    return INDEXES_PREFIX + name + _SUFFIX


def events_key(name: str) -> str:
    return EVENTS_PREFIX + name + _SUFFIX


def name_in(key: str) -> str | None:
    """Return the pack that a key, or a segment's `data_key`, belongs to."""
    name = key.rpartition("/")[2].partition("#")[0].removesuffix(_SUFFIX)
    return name if key.startswith(PACKS_PREFIX) and _NAME.fullmatch(name) else None


def _digest(index: bytes) -> str:
    return hashlib.sha256(index).hexdigest()[:_DIGEST_CHARACTERS]
