"""The paths that few seeds take. A run says how many reached each, so that none is passed by unnoticed."""

RARE_PATHS = {
    "an erasure is completed": "ErasureCompleted",
    "an execution expires": "ExecutionExpired",
    "an execution expires while references are drawn": "expiries among references",
    "the archive corrects an age": "AgeCorrected",
    "a tombstone is dropped": "TombstoneDropped",
    "a hold is released": "HoldReleased",
    "the gate finds damage": "ArchiveDamaged",
    "a part is evicted": "PartEvicted",
    "a replica's copy is rewritten": "CopyRewritten",
    "a line goes to quarantine": "EventsQuarantined",
    "a line leaves quarantine": "QuarantineCleansed",
    "an engine's rows are cleaned up": "cleaned up",
    "an engine's run stays, since it changed": "a run stays: changed",
    "an engine's run stays under a hold": "a run stays: legal_hold",
    "packs are merged": "packs merged",
    "a pack is rewritten": "packs rewritten",
    "a pack's name is fenced": "packs fenced",
    "a history spans packs": "packs cut within a history",
    "a repack deletes objects": "executions through repack-finish",
    "a worker sleeps through its lease": "slept through its lease",
    "a late write is fenced": "fenced",
    "a halt for `rewind`": "halt: rewind",
    "a halt for `store_ahead`": "halt: store_ahead",
    "a halt for `archive_behind`": "halt: archive_behind",
    "a halt for `superseded`": "halt: superseded",
    "a halt for `clock_skew`": "halt: clock_skew",
    "a second installation decides": "decisions of a second installation",
    "a restore is killed, and run again": "restores cut short",
    "events go with NATS or the node": "events that went with the node",
    "NATS is put back, and nothing shows it": "rewinds that nothing shows",
    "a restore renumbers events": "renumbered",
    "a restore gives a rotten pack up": "given up by a partial restore",
    "an only copy is lost to rot or a mistake": "ruined",
}


def reached(counts):
    return [path for path, counted in RARE_PATHS.items() if counts[counted]]
