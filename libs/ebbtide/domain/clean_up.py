"""May a run's rows be deleted from its engine's database? Each default is the answer that refuses."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import StrEnum


class Stay(StrEnum):
    """Why a run stays in the engine's database."""

    NOT_ARCHIVED = "not_archived"
    ARCHIVE_UNREADABLE = "archive_unreadable"
    REMOVED = "removed"
    LEGAL_HOLD = "legal_hold"
    CHANGED = "changed"
    FIELDS_LOST = "fields_lost"
    EXCLUDED = "excluded"
    PUT_BACK = "put_back"
    LIVE_RELATIVE = "live_relative"
    RECENT_PARENT = "recent_parent"
    LATEST_RUN = "latest_run"
    LATEST_OUTPUT = "latest_output"
    RUN_KEY = "run_key"
    WORK_PENDING = "work_pending"
    OUTSIDE_PAYLOAD = "outside_payload"
    REFERRED_TO = "referred_to"
    TOO_LARGE = "too_large"
    BUSY = "busy"
    UNFINISHED = "unfinished"
    RECENT_ROW = "recent_row"
    BAD_ROW = "bad_row"
    INEXACT = "inexact"


EXPLANATIONS = {
    Stay.NOT_ARCHIVED: "the archive does not hold all of it yet",
    Stay.ARCHIVE_UNREADABLE: "its copy in the archive is damaged, in cold storage or out of reach",
    Stay.REMOVED: "it was erased or has expired, so the archive holds no copy",
    Stay.LEGAL_HOLD: "a legal hold covers it, or may do so through an ancestor that is not archived",
    Stay.CHANGED: "it changed after it was archived, and is collected again",
    Stay.FIELDS_LOST: "the archive lacks its dropped or hashed fields, and `lose_fields` is not set",
    Stay.EXCLUDED: "its workflow is excluded",
    Stay.PUT_BACK: "it was put back lately",
    Stay.LIVE_RELATIVE: "its parent, its child or a run that depends on it has not finished",
    Stay.RECENT_PARENT: "its parent is not old enough",
    Stay.LATEST_RUN: "it is the latest of its kind, from which the engine goes on",
    Stay.LATEST_OUTPUT: "it holds the latest state of an asset, an artifact or a cached result",
    Stay.RUN_KEY: "without its run key, its sensor would launch it again",
    Stay.WORK_PENDING: "the engine still has work to do on it",
    Stay.OUTSIDE_PAYLOAD: "it owns objects outside the database, which the archive does not hold",
    Stay.REFERRED_TO: "a row of another run refers to it; it can go once that run has gone",
    Stay.TOO_LARGE: "it is larger than `max_run_mb`",
    Stay.BUSY: "the engine holds a lock on it",
    Stay.UNFINISHED: "none of its rows ends it",
    Stay.RECENT_ROW: "one of its rows is not old enough",
    Stay.BAD_ROW: "one of its rows can't be an event, or has the id of another",
    Stay.INEXACT: "a value's JSON is ambiguous; a clean-up archives its exact text first",
}


@dataclass(frozen=True, slots=True)
class Held:
    """What the archive was just found to hold of a run."""

    digest: str | None = None
    """Of the rows themselves, as they were read back."""
    lack: Stay = Stay.NOT_ARCHIVED
    """Why there is no digest."""
    sequence: int = 0
    free: bool = False
    """No legal hold in the audit trail can cover it."""


@dataclass(frozen=True, slots=True)
class RunEvidence:
    """What the deleting transaction read of a run, with its rows locked."""

    held: Held = Held()
    digest: str | None = None
    """Of its rows, as they would be stored."""
    lossy: bool = True
    """Storing them drops or hashes fields."""
    consent: bool = False
    old_enough: bool = False
    """It is finished, and has been for long enough."""
    needed: Stay | None = Stay.WORK_PENDING
    referred_to: bool = True
    """A foreign key leads from a row that is not the run's to one that is."""


def judge_run(evidence: RunEvidence) -> Stay | None:
    """Return why the run must stay, or None if the archive stands in for all that a deletion would take."""
    if not evidence.old_enough:
        return Stay.CHANGED
    if evidence.needed is not None:
        return evidence.needed
    if evidence.held.digest is None:
        return evidence.held.lack
    if not evidence.held.free:
        return Stay.LEGAL_HOLD
    if evidence.digest != evidence.held.digest:
        return Stay.CHANGED
    if evidence.lossy and not evidence.consent:
        return Stay.FIELDS_LOST
    return Stay.REFERRED_TO if evidence.referred_to else None


def judge_tables(keys: Sequence[str], known_keys: Set[str], side_effects: Sequence[str]) -> list[str]:
    """Return each way in which a deletion might reach rows that nobody has compared."""
    unknown = [f"the foreign key {key} is not the engine's own" for key in keys if key not in known_keys]
    return [*unknown, *side_effects]
