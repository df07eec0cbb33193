"""The next safe step from a log that only grows to one that is pruned."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    """How far a log has come towards being pruned."""

    has_off_node_replica: bool
    replica_confirmed: bool
    archiving: bool
    pruning: bool
    due: int
    failing: int
    read_only: bool = False


def next_step(now: Rollout) -> tuple[str, str]:
    """Return the step's name, and what to do."""
    if now.read_only:
        return "drill", "Run `ebbtide verify`. This is a read-only drill, so its workers are halted."
    if not now.has_off_node_replica:
        return "add_replica", "Add an off-node replica to EBBTIDE_REPLICA_URLS."
    if not now.replica_confirmed:
        return (
            "confirm_replica",
            "Wait until the replica is reachable and ebbtide_parts_under_replicated is 0.",
        )
    if not now.archiving:
        return (
            "archive_only",
            "Set EBBTIDE_ARCHIVE_ENABLED=true, with an off-node EBBTIDE_ARCHIVE_URL. It only adds.",
        )
    if now.pruning:
        return "done", "None: the log is replicated, archived and pruned."
    if now.due or now.failing:
        return "drain", "Let the backlog drain, and mend whatever fails."
    return (
        "verify_then_prune",
        "Run `ebbtide verify` and `ebbtide prune --dry-run`; if both are clean, "
        "set EBBTIDE_PRUNE_ENABLED=true.",
    )
