"""The judges of all that the gate does not decide. Each default is the answer that refuses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ebbtide.domain.gate import Refusal, RefusalReason
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.packs import PackRow
from ebbtide.domain.ranges import Range, union
from ebbtide.domain.records import END_OF_LOG

_NOT_LOOKED_FOR = Refusal(RefusalReason.UNREADABLE, "its records were not looked for elsewhere")


@dataclass(frozen=True, slots=True)
class FileEvidence:
    """What was just read about a part's file in one store."""

    refusal: Refusal | None = _NOT_LOOKED_FOR
    """Why some record that can be read in it is not proved to be elsewhere, or removed."""
    whole: bool = False
    released: bool = False
    """A commit that names it was read from the stream."""


def judge_file(evidence: FileEvidence) -> Refusal | None:
    """Return why the file must stay. What is damaged in it can't be compared, so that needs a commit."""
    if evidence.refusal is None and not (evidence.whole or evidence.released):
        return Refusal(
            RefusalReason.UNREADABLE, "it is damaged: once the archive verifies, delete it by hand"
        )
    return evidence.refusal


def announcement_lost(name: str, follows: int, winner_follows: int, winner_names: list[str]) -> bool:
    """Only one message can follow the sequence in a file's name. If that names another file, this lost."""
    return winner_follows == follows and name not in winner_names


def trim_point(first: int, proved: list[Range], at_most: int) -> int:
    """Return the last tail message that may go: each from `first` up to it is proved to be elsewhere."""
    reach = next((last for start, last in union(proved) if start <= first <= last), first - 1)
    return min(reach, at_most)


def keeps_history(old: Manifest, new: Manifest) -> bool:
    """Whether the new manifest forgets no removal, and no segment that is not removed."""
    return (
        new.covered_through >= old.covered_through
        and new.removed_through >= old.removed_through
        and all(each in new.segments for each in old.segments if each.max_sequence > new.removed_through)
    )


def is_only_a_tombstone(manifest: Manifest, through: int) -> bool:
    """Whether nothing has been archived or removed under this id since the expiry through `through`.

    An erasure is no expiry: its tombstone is what keeps a second import out.
    """
    return (
        not manifest.segments and manifest.covered_through == manifest.removed_through == through < END_OF_LOG
    )


def rows_not_carried(
    rows: Iterable[PackRow], carried: Iterable[PackRow], removed: Mapping[str, int]
) -> list[PackRow]:
    """Return the rows of a pack that are neither removed nor, with the same digest, in its successor."""
    kept = {row.identity for row in carried}
    return [
        row
        for row in rows
        if not row.is_removed(removed.get(row.execution_id, 0)) and row.identity not in kept
    ]
