"""The manifest of an execution that lies in packs, in the per-execution layout, or partly in each."""

from collections.abc import Sequence
from functools import reduce

from msgspec.structs import replace

from ebbtide.archive import keys
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.manifests import describe, summary_of, tombstone_manifest
from ebbtide.archive.packs import names
from ebbtide.archive.removals import Removed
from ebbtide.domain.manifest import Manifest, Segment
from ebbtide.domain.packs import PackRow, chain
from ebbtide.domain.summary import combine
from ebbtide.domain.times import parse_time


def is_packed(segment: Segment) -> bool:
    return segment.data_key.startswith(names.PACKS_PREFIX)


def place_of(segment: Segment) -> tuple[str, int]:
    """Return a packed segment's pack, and the number of its first record there."""
    return names.name_in(segment.data_key) or "", int(segment.data_key.rpartition("#")[2])


def assemble(
    execution_id: str, rows: Sequence[PackRow], base: Manifest | None, removed: Removed | None
) -> Manifest | None:
    """`base` is its own manifest object, if it has one. Raises ArchiveCorrupt if a row is missing."""
    tombstones = [each for each in (base and base.tombstone, removed and removed.tombstone) if each]
    tombstone = max(tombstones, key=lambda each: each.through, default=None)
    through = tombstone.through if tombstone else 0
    if base and base.removed_through == through and all(row.is_removed(through) for row in rows):
        return base
    history = chain([*rows, *(rows_standing_for(base) if base else [])], through)
    if history is None:
        raise ArchiveCorrupt(
            names.index_key(rows[-1].pack), f"continues {execution_id!r} from a pack that is missing"
        )
    references = base.date_references if base else []
    if removed and removed.dropped and removed.tombstone is tombstone:
        tombstone = None
    if not any(row.record_count for row in history):
        return tombstone_manifest(execution_id, tombstone, references) if tombstone else None
    if base and base.removed_through == through and not any(row.pack for row in history):
        return base
    objects = {segment.min_sequence: segment for segment in (base.segments if base else [])}
    segments = [
        _segment_of(row) if row.pack else objects[row.min_sequence] for row in history if row.record_count
    ]
    summary = reduce(combine, (row.summary for row in history if row.summary))
    return replace(
        describe(execution_id, summary, segments, None, max(row.archived_at for row in history)),
        covered_through=history[-1].covered_through,
        date_references=references,
        tombstone=tombstone,
        incomplete=any(row.incomplete for row in history),
        pack=history[-1].pack or next((row.pack for row in history if row.pack), ""),
    )


def rows_standing_for(manifest: Manifest) -> list[PackRow]:
    """Return a row for each segment of a manifest object, so that one chain can run through both layouts."""
    segments, summary = manifest.segments, summary_of(manifest)
    ends = [segment.min_sequence - 1 for segment in segments[1:]] + [manifest.covered_through]
    return [
        PackRow(
            execution_id=manifest.execution_id,
            after=segments[n - 1].max_sequence if n else 0,
            covered_through=ends[n],
            last=n == len(segments) - 1,
            archived_at=parse_time(manifest.archived_at) if manifest.archived_at else 0,
            incomplete=manifest.incomplete,
            summary=summary,
            record_count=segment.record_count,
            min_sequence=segment.min_sequence,
            max_sequence=segment.max_sequence,
        )
        for n, segment in enumerate(segments)
    ]


def as_objects(manifest: Manifest, raw_bytes: dict[str, int]) -> Manifest:
    """Return the manifest that the per-execution layout would have, given the sizes by digest."""
    segments = [
        replace(
            each,
            data_key=keys.segment_key(manifest.execution_id, each.min_sequence, each.max_sequence, "none"),
            size_bytes=raw_bytes[each.data_sha256],
        )
        if is_packed(each)
        else each
        for each in manifest.segments
    ]
    return replace(manifest, segments=segments, pack="")


def _segment_of(row: PackRow) -> Segment:
    key = f"{names.events_key(row.pack)}#{row.first_record}"
    return Segment(key, row.sha256, row.record_count, row.min_sequence, row.max_sequence, row.stored_bytes)
