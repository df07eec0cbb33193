"""Reading the audit trail from its end, though a store lists only forwards."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from ebbtide.archive.audit import lines_of, read_entry, time_of
from ebbtide.archive.clean_ups import all_entry_keys, dated_name
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.domain.times import HOUR, format_date, format_time
from ebbtide.stores.base import Reader

Line = dict[str, Any]
Place = tuple[str, int]
"""An entry's `dated_name`, and how many of its first lines are yet to be given."""

_ENTRIES_IN_A_PAGE = 200
_PAGE_BYTES = 1024 * 1024
_END = "~"


@dataclass(frozen=True, slots=True)
class Page:
    """Lines, the newest first, and where to go on."""

    lines: list[Line]
    next: Place | None


async def newest_lines(
    archive: Reader, start: Place | None, now: int, limit: int, wanted: Callable[[Line], bool]
) -> Page:
    """A page reads only so many entries, so where few lines are wanted it may be empty and not the last."""
    name, left = start or (_END, 0)
    keys = await _keys_before(archive, name + _END * bool(left), min(time_of(name) or now, now))
    lines, size = list[Line](), 0
    for key in keys[:_ENTRIES_IN_A_PAGE]:
        own = await _lines(archive, key)
        for number, line in reversed(list(enumerate(own[:left] if dated_name(key) == name else own))):
            if not wanted(line):
                continue
            if len(lines) == limit or size > _PAGE_BYTES:
                return Page(lines, (dated_name(key), number + 1))
            lines.append(line)
            size += len(msgspec.json.encode(line))
    more = len(keys) > _ENTRIES_IN_A_PAGE
    return Page(lines, (dated_name(keys[_ENTRIES_IN_A_PAGE - 1]), 0) if more else None)


async def _keys_before(archive: Reader, last: str, time: int) -> list[str]:
    """Return the newest keys, and one more than a page reads if there are so many."""
    found: list[str] = []
    span = HOUR
    while last and len(found) <= _ENTRIES_IN_A_PAGE:
        first = f"{format_date(time - span)}/{time - span:017d}" if span < time else ""
        newest: deque[str] = deque(maxlen=_ENTRIES_IN_A_PAGE + 1)
        async for key in all_entry_keys(archive, first):
            if dated_name(key) >= last:
                break
            newest.append(key)
        found += reversed(newest)
        last, span = first, span * 8
    return found


async def _lines(archive: Reader, key: str) -> list[Line]:
    """A damaged entry must not hide those before it."""
    try:
        return lines_of(await read_entry([archive], key))
    except ArchiveCorrupt as error:
        return [{"action": "unreadable", "decided_at": format_time(time_of(key)), "reason": str(error)}]
