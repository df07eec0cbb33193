"""Making manifests: from a history, and from what the views remember of one."""

from msgspec.structs import replace

from ebbtide.archive.keys import date_reference_key
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.manifest import Manifest, Segment, Tombstone
from ebbtide.domain.summary import Ending, Summary
from ebbtide.domain.times import format_date, format_time, is_unset, parse_time


def describe(
    execution_id: str, summary: Summary, segments: list[Segment], old: Manifest | None, archived_at: int
) -> Manifest:
    reference = date_reference_key(format_date(summary.started_at), execution_id)
    return Manifest(
        execution_id=execution_id,
        status=summary.status,
        workflow=summary.workflow,
        kind=summary.kind_or_default,
        labels=summary.labels,
        parent_id=summary.parent_id,
        refs=summary.refs,
        started_at=format_time(summary.started_at),
        completed_at=None if summary.completed_at is None else format_time(summary.completed_at),
        archived_at=format_time(archived_at),
        record_count=sum(segment.record_count for segment in segments),
        min_sequence=segments[0].min_sequence,
        max_sequence=segments[-1].max_sequence,
        covered_through=segments[-1].max_sequence,
        segments=segments,
        date_references=sorted({reference, *(old.date_references if old else [])}),
        tombstone=old.tombstone if old else None,
        incomplete=old.incomplete if old else False,
    )


def tombstone_manifest(execution_id: str, tombstone: Tombstone, date_references: list[str]) -> Manifest:
    """All that remains of a removed history: its id, and when and why it went."""
    return Manifest(
        execution_id=execution_id,
        status=tombstone.cause,
        record_count=0,
        min_sequence=0,
        max_sequence=0,
        covered_through=tombstone.through,
        segments=[],
        date_references=date_references,
        tombstone=tombstone,
    )


def remembered_manifest(info: ExecutionInfo) -> Manifest | None:
    """Return the manifest as its last ExecutionArchived announced it."""
    buried = (
        tombstone_manifest(info.execution_id, info.tombstone, info.date_references)
        if info.tombstone
        else None
    )
    if not info.segments or info.summary is None or info.archived_at is None:
        return buried
    manifest = describe(info.execution_id, info.summary, info.segments, buried, info.archived_at)
    return replace(
        manifest,
        covered_through=info.archived_through,
        date_references=sorted({*info.date_references, *manifest.date_references}),
        incomplete=info.incomplete,
    )


def summary_of(manifest: Manifest) -> Summary:
    """Return the summary of an archived history. Its archiving stands in for the times of receipt."""
    started_at, completed_at, archived_at = (
        parse_time(text) if text else 0
        for text in (manifest.started_at, manifest.completed_at, manifest.archived_at)
    )
    # An unset end stays unset: dated by its archiving, it would outrank executions that are newer.
    received_at = completed_at if is_unset(completed_at) else archived_at
    return Summary(
        started_at=started_at,
        last_received_at=archived_at,
        workflow=manifest.workflow,
        kind=manifest.kind,
        parent_id=manifest.parent_id,
        labels=manifest.labels,
        refs=manifest.refs,
        endings=[Ending(completed_at, manifest.max_sequence, manifest.status, received_at, "")]
        if manifest.completed_at
        else [],
    )
