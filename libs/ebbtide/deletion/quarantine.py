"""Removing lines from quarantine: those that an operator names, and those of erased executions."""

from collections.abc import Callable, Mapping, Set
from contextlib import suppress

from ebbtide.deletion.holds import Decided, held_by_trail
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.held_lines import claims_of, named_in, why_line_stays
from ebbtide.domain.policy import Holds
from ebbtide.domain.records import END_OF_LOG
from ebbtide.history.agreement import Agreement
from ebbtide.history.holds import Lineages, read_covers
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import Unmarked
from ebbtide.parts.quarantined import QUARANTINE_PREFIX, entry_id, ids_in_entry, line_in_entry
from ebbtide.stores.base import Stored, StoreError, Writer
from ebbtide.stores.destructive import unlock
from ebbtide.views.log import ProgressInfo

_ATTEMPTS = 3


class LinesHeld(EbbtideError):
    """Some of the named lines stay. The others have gone."""

    code = "held"


async def remove_named(
    agreement: Agreement, hot: Writer, key: str, entry_ids: Set[str], progress: ProgressInfo, seen: Holds
) -> int:
    """An entry's id is its digest, so only a line that the operator was shown can go.

    `seen` are the holds in the views, which can only add to those in the archive.
    """
    stored = await hot.get(key) if key.startswith(QUARANTINE_PREFIX) else None
    entries = {entry_id(entry): entry for entry in (stored.data.splitlines() if stored else ())}
    named = {name: entry for name, entry in entries.items() if name in entry_ids}
    held = await _held(agreement, named, progress, seen)
    free = named.keys() - held.keys()
    removed = await _remove(agreement, hot, key, progress, lambda entry: entry_id(entry) in free)
    for why in held.values():
        raise LinesHeld(f"{len(held):,} of the lines in {key} must stay: {why}")
    return removed


async def _held(
    agreement: Agreement, entries: Mapping[str, bytes], progress: ProgressInfo, seen: Holds
) -> dict[str, str]:
    """Return why each line that a legal hold may cover must stay."""
    standing, archive = [], agreement.histories
    # An archive gets its marker with the first thing that is put there.
    with suppress(*(() if progress.last_decision or progress.archived else (Unmarked,))):
        if archive:
            await agreement.check_archive()
            await (trail := agreement.holds_in(archive.store)).refresh()
            standing = trail.standing().all
    if not (holds := Holds(dict.fromkeys([*standing, *seen.all]))).all:
        return {}
    if archive is None:
        return dict.fromkeys(
            entries, "there are holds, and the pruner needs EBBTIDE_ARCHIVE_URL to read them"
        )
    claims = {name: claims_of(line_in_entry(entry)) for name, entry in entries.items()}
    lineages = Lineages(archive.afresh(), agreement.hot_traits)
    covers = await read_covers(holds, lineages, named_in(claims.values()))
    return {name: why for name, each in claims.items() if (why := why_line_stays(each, holds, covers))}


async def remove_erased(
    agreement: Agreement, hot: Writer, key: str, nominated: Set[str], progress: ProgressInfo
) -> int:
    """Remove the lines of those executions that have an erasure's tombstone in the archive."""
    await agreement.check_archive()
    erased = set()
    for execution_id in sorted(nominated):
        manifest = (
            await agreement.histories.afresh().manifest(execution_id, END_OF_LOG)
            if agreement.histories
            else None
        )
        if manifest and manifest.removed_through == END_OF_LOG:
            erased.add(execution_id)
    if archive := agreement.histories:
        # Beside packs that tombstone is an audit entry, which no look at the holds has preceded.
        by_entry = {
            key: Decided(each.audit_key, END_OF_LOG) for key, each in (await archive.trail.of(erased)).items()
        }
        erased -= (await held_by_trail(agreement, archive.store, by_entry, {})).keys()
    return (
        await _remove(agreement, hot, key, progress, lambda e: bool(ids_in_entry(e) & erased))
        if erased
        else 0
    )


async def _remove(
    agreement: Agreement, hot: Writer, key: str, progress: ProgressInfo, goes: Callable[[bytes], bool]
) -> int:
    """Return how many of a file's lines went."""
    if not key.startswith(QUARANTINE_PREFIX):
        raise UsageError(f"{key!r} is not a quarantine file")
    await agreement.before_destroying(progress)
    # No digest vouches for the file, and what a bad read leaves out would be lost.
    if (stored := await hot.get(key)) != await hot.get(key):
        raise StoreError(f"{hot.name} gave two different answers for {key}")
    entries = stored.data.splitlines(keepends=True) if stored else []
    kept = [entry for entry in entries if not goes(entry)]
    data = b"".join(kept)
    if stored and not kept:
        await unlock(hot).delete([key])
    elif stored:
        await _rewrite(hot, key, stored, data)
    fact = pb.QuarantineCleansed(key=key, line_count=len(kept), size_bytes=len(data))
    await agreement.bus.lifecycle.publish(fact, 0)
    return len(entries) - len(kept)


async def _rewrite(hot: Writer, key: str, stored: Stored, data: bytes) -> None:
    """The lines that stay have no other copy, so a write that the store garbles is made again."""
    for _ in range(_ATTEMPTS):
        if not await unlock(hot).replace(key, data, stored.version):
            raise StoreError(f"{key} changed meanwhile; try again")
        # Fewer lines are the work of another removal.
        if (back := await hot.get(key)) is None or set(back.data.splitlines()) <= set(data.splitlines()):
            return
        stored = back
    raise StoreError(f"{hot.name} does not keep {key} as it was written")
