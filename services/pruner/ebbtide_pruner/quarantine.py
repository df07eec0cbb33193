"""Showing operators the lines in quarantine, and nominating those that are dealt with or erased."""

import msgspec

from ebbtide.bus.bus import Bus
from ebbtide.bus.commands import Json, arguments
from ebbtide.deletion.quarantine import remove_erased, remove_named
from ebbtide.domain.manifest import RemovalCause
from ebbtide.history.agreement import Agreement
from ebbtide.parts.quarantined import QUARANTINE_PREFIX, QuarantineIndex, entry_id
from ebbtide.stores.base import Reader, Writer
from ebbtide.views.database import Views
from ebbtide.views.governance import find_removals, read_holds
from ebbtide.views.log import CatchUp, ProgressInfo, read_progress

_PAGE_BYTES = 256 * 1024
_SHOWN_CHARACTERS = 1000


class _Place(msgspec.Struct):
    """Where a listing of the quarantine resumes."""

    key: str = ""
    skip: int = 0


class _Removal(msgspec.Struct):
    """An operator's request to delete lines from quarantine."""

    key: str
    ids: set[str]


async def list_entries(bus: Bus, hot: Reader, request: Json) -> Json:
    start = arguments(request, _Place)
    entries: list[Json] = []
    size = 0
    async for file in hot.list(QUARANTINE_PREFIX, start.key[:-1]):
        stored = await hot.get(file.key) if file.key >= start.key else None
        for position, line in enumerate(stored.data.splitlines() if stored else []):
            if file.key == start.key and position < start.skip:
                continue
            if entries and size + len(line) > _PAGE_BYTES:
                return {"entries": entries, "next": {"key": file.key, "skip": position}}
            entries.append({"key": file.key, "id": entry_id(line)} | _fields(line, bus.limits.message_bytes))
            size += len(line)
    return {"entries": entries, "next": None}


async def remove_entries(agreement: Agreement, views: Views, hot: Writer, request: Json) -> Json:
    asked = arguments(request, _Removal)
    # A hold is in the views a moment before it is in the archive.
    await CatchUp(views, agreement.bus).wait()
    progress, holds = await views.run(read_progress, agreement.bus.identity), await views.run(read_holds)
    return {"removed": await remove_named(agreement, hot, asked.key, asked.ids, progress, holds)}


async def remove_erased_entries(
    agreement: Agreement, views: Views, hot: Writer, index: QuarantineIndex, progress: ProgressInfo
) -> None:
    files = await index.ids_by_key()
    removals = await views.run(find_removals, set().union(*files.values()))
    erased = {key for key, removal in removals.items() if removal.cause == RemovalCause.ERASED}
    for key, ids in files.items():
        if ids & erased:
            await remove_erased(agreement, hot, key, ids & erased, progress)


def _fields(entry: bytes, most_bytes: int) -> Json:
    try:
        fields = msgspec.json.decode(entry, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {"global_sequence": None, "reason": "this entry is damaged", "truncated": True}
    if len(entry) <= most_bytes:
        return fields
    return {k: v[:_SHOWN_CHARACTERS] if isinstance(v, str) else v for k, v in fields.items()} | {
        "truncated": True
    }
