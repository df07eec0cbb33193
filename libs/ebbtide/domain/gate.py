"""The gate: may these hot records of one execution be deleted?

This is the only decision that lets a hot record go. It sees nothing but what was read from the
archive and the parts just now: no view, no clock and no setting.
"""

from dataclasses import dataclass
from enum import StrEnum

from ebbtide.domain.manifest import Manifest


@dataclass(frozen=True, slots=True)
class Evidence:
    """What was just read about one execution.

    Each default is the answer that refuses, so what was not looked at can't pass.
    """

    hot_through: int
    """The highest sequence among the hot records in question."""
    unreadable: str | None = None
    """Why the archive or a part gave no answer."""
    cold: str | None = None
    """Which object must be restored before it can be read."""
    damage: str | None = None
    """What is wrong with the manifest, or with a segment's digest or count."""
    manifest: Manifest | None = None
    archived_records: int | None = None
    """Records of the merged history that came from verified segments."""
    added_records: int | None = None
    """Records of the merged history that only the parts hold."""
    date_reference_matches: bool = False


class RefusalReason(StrEnum):
    """Why the gate keeps records."""

    UNREADABLE = "unreadable"
    COLD_STORAGE = "cold_storage"
    NOT_DURABLE = "not_durable"
    UNINDEXED = "unindexed"


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why some records must stay."""

    reason: RefusalReason
    detail: str


def judge(evidence: Evidence) -> Refusal | None:
    """Return why the records must stay, or None if the archive is proved to stand in for them."""
    manifest = evidence.manifest
    if evidence.unreadable is not None:
        return Refusal(RefusalReason.UNREADABLE, evidence.unreadable)
    if evidence.cold is not None:
        return Refusal(RefusalReason.COLD_STORAGE, evidence.cold)
    if evidence.damage is not None:
        return Refusal(RefusalReason.NOT_DURABLE, evidence.damage)
    if manifest is None:
        return Refusal(RefusalReason.NOT_DURABLE, "the archive has no manifest")
    if evidence.hot_through <= manifest.removed_through:
        return None
    if evidence.hot_through > manifest.covered_through:
        return Refusal(
            RefusalReason.NOT_DURABLE, f"the manifest covers only through sequence {manifest.covered_through}"
        )
    if evidence.archived_records != manifest.record_count:
        found = evidence.archived_records
        return Refusal(
            RefusalReason.NOT_DURABLE, f"the segments hold {found} of {manifest.record_count} records"
        )
    if evidence.added_records != 0:
        return Refusal(RefusalReason.NOT_DURABLE, f"the archive lacks {evidence.added_records} hot records")
    if not evidence.date_reference_matches:
        return Refusal(RefusalReason.UNINDEXED, "the date reference is missing or differs from the manifest")
    return None
