"""Reading a status for what is wrong: each cause with its remedy, and a command to begin with."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from rich.filesize import decimal as size

from ebbtide.domain.brake import EXPLANATIONS
from ebbtide.domain.errors import HaltReason
from ebbtide.domain.shell import command_for

Json = dict[str, Any]

_STUCK_SECONDS = 24 * 3600
_LAGGING_FACTS = 10_000
_SILENT_SHARE = 0.25
_FULL_SHARE, _FULL_BYTES = 0.05, 10**9
_REPAIR = "ebbtide verify --repair"
# While NATS can't write these are one problem, and the remedies of the last two would mislead.
_FAILED_APPENDS = (HaltReason.NATS_UNWRITABLE, HaltReason.NATS_UNAVAILABLE, "tail_full")
_STORE_ACCESS = "give its credentials access to that store; `ebbtide check` tries each permission"
_REMEDIES = {
    "rewind": "stop the services and run `ebbtide restore`",
    "stream_gap": "stop the services and run `ebbtide restore`",
    "store_ahead": "stop the services and run `ebbtide restore`",
    "superseded": "shut this installation down; or stop both, and run `ebbtide restore` for this one",
    "archive_behind": "correct EBBTIDE_ARCHIVE_URL; if the archive is lost, run `ebbtide init --new-archive`",
    "clock_skew": "set the clock that is wrong",
    "newer_format": "upgrade this service",
    "wrong_store": "point its settings at this log's own stores and database",
    "views_unavailable": "bring the database back, and see that the projector runs",
    "nats_unavailable": "bring NATS back, or mend the service's NATS permissions",
    HaltReason.NATS_UNWRITABLE: "free space on NATS's volume, or raise max_file_store; then restart NATS",
    "store_denied": _STORE_ACCESS,
    "cold_storage": "restore that object in its bucket, and have lifecycle rules move only old segments",
    "store_unavailable": "bring the store back; the work resumes by itself",
    "store_unmarked": "mount the store's volume, or run `ebbtide init`",
    "store_full": "free space on the volume, or set EBBTIDE_HOT_TARGET_BYTES",
    "trim_unproved": "run `ebbtide verify --repair`",
    "archive_corrupt": "run `ebbtide verify --repair`",
    "part_damaged": "run `ebbtide verify --repair`",
    "part_missing": "run `ebbtide verify --repair`",
    "verify_failed": "the store does not keep what it acknowledges: check it with `ebbtide check`",
}


class Problem(NamedTuple):
    """Something that is wrong, and what it is about."""

    kind: str
    cause: str
    remedy: str
    command: str | None = None
    """One line for a shell. Never a restore or a new store: those need thought first."""
    execution_id: str | None = None
    part: str | None = None
    request_id: str | None = None
    source: str | None = None


def find_problems(status: Json) -> list[Json]:
    checks = (
        _services,
        _sources,
        _replicas,
        _archiving,
        _expiry,
        _erasures,
        _disks,
        _stuck,
        _volume,
        _tables,
    )
    return [problem._asdict() for check in checks for problem in check(status)]


def stuck_seconds(retention_hours: float) -> float:
    """How long a running execution may be silent before it counts as stuck."""
    return min(_STUCK_SECONDS, retention_hours * 3600)


def _services(status: Json) -> Iterator[Problem]:
    unwritable = {
        service["service"]: service["halted"][HaltReason.NATS_UNWRITABLE]
        for service in status["services"]
        if service["state"] in ("halted", "paused") and HaltReason.NATS_UNWRITABLE in service["halted"]
    }
    for detail in list(unwritable.values())[:1]:
        cause = f"halted ({HaltReason.NATS_UNWRITABLE}): {', '.join(unwritable)}. {detail}"
        yield Problem("halted", cause, _REMEDIES[HaltReason.NATS_UNWRITABLE], "ebbtide check")
    for service in status["services"]:
        name = service["service"]
        if service["state"] in ("stale", "stopped", "absent"):
            seen = service["seen_seconds_ago"]
            since = (
                "has never been heard from"
                if seen is None
                else f"is {service['state']}, last heard from {seen:,.0f} s ago"
            )
            yield Problem(
                "service_down",
                f"the {name} {since}",
                f"start it (`ebbtide run {name}`), and read its log; it takes up its work by itself",
                command_for("ebbtide run", name),
            )
        for reason, detail in service["halted"].items() if service["state"] in ("halted", "paused") else ():
            if reason == "paused":
                resume = command_for("ebbtide resume", name)
                yield Problem("paused", detail.partition("; run `")[0], f"run `{resume}`", resume)
            elif name in unwritable and reason in _FAILED_APPENDS:
                continue
            elif reason != HaltReason.READ_ONLY:  # As a drill should be: its next step says so.
                remedy = _REMEDIES.get(reason, "read its log")
                command = _REPAIR if _REPAIR in remedy else command_for("ebbtide check", name)
                yield Problem("halted", f"the {name} is halted ({reason}): {detail}", remedy, command)
    for each in status["disagreements"]:
        values = "; ".join(f"{value} for {', '.join(names)}" for value, names in each["values"].items())
        yield Problem(
            "settings_disagree",
            f"{each['setting']} is {values}",
            "give these services one value, and restart them",
        )
    if status["views"]["lag_facts"] > _LAGGING_FACTS:
        yield Problem(
            "views_lag",
            f"the views are {status['views']['lag_facts']:,} facts behind",
            "see that the projector runs, and its database keeps up",
            "ebbtide check projector",
        )


def _sources(status: Json) -> Iterator[Problem]:
    for source in status["sources"]:
        name, hours = source["name"], (source["lag_seconds"] or 0) / 3600
        about = partial(Problem, command="ebbtide check collector", source=name)
        if source["failing"]:
            cause = f"the source {name} can't be collected: {source['last_error']}"
            yield about("source_failing", cause, "mend the cause; it goes on from its checkpoint by itself")
        if source["near_retention"]:
            yield about(
                "source_near_retention",
                f"the source {name} is {hours:,.1f} h behind, "
                f"and its engine deletes a run after {source['retention_seconds'] / 3600:,.1f} h",
                "see that the collector runs and keeps up, or lengthen the engine's retention",
            )
        elif source["lagging"] and not source["failing"]:
            yield about(
                "source_lagging",
                f"the source {name} is {hours:,.1f} h behind: it is read through {source['through']}",
                "see that the collector runs and keeps up; during a backfill, wait",
            )
        if source["clean_up"] and source["clean_up"]["failing"]:
            cause = f"the clean-up of {name} has stopped: {source['clean_up']['last_error']}"
            plan = command_for("ebbtide sources plan", name)
            yield about("clean_up_failing", cause, "mend the cause; it goes on by itself", command=plan)


def _replicas(status: Json) -> Iterator[Problem]:
    replicating = any(
        s["service"] == "replicator" and s["state"] in ("ok", "halted") for s in status["services"]
    )
    for replica in status["durability"]["replicas"] if replicating else ():
        if replica["error"]:
            remedy = "bring it back, and it is filled by itself; or take it out of EBBTIDE_REPLICA_URLS"
            cause = f"the replica {replica['name']} can't be used: {replica['error']}"
            yield Problem("replica_down", cause, remedy, "ebbtide check replicator")


def _archiving(status: Json) -> Iterator[Problem]:
    archive = status["archive"]
    if archive["error"]:
        yield Problem(
            "archive_unreachable",
            f"the archive can't be used: {archive['error']}",
            "mount it or bring it back, or correct EBBTIDE_ARCHIVE_URL; nothing is pruned meanwhile",
            "ebbtide check archiver",
        )
    for failure in archive["failures"][:1]:
        cause = (
            f"{archive['failing_executions']:,} failing to archive, "
            f"such as {failure['execution_id']}: {failure['error']}"
        )
        mend = _REMEDIES.get(failure["error"].partition(":")[0], "mend the cause")
        retry = "ebbtide retry-failed --all"
        yield Problem("archive_failing", cause, f"{mend}; then run `{retry}`", retry, failure["execution_id"])


def _tables(status: Json) -> Iterator[Problem]:
    if problem := (status["expiry"].get("tables") or {}).get("problem"):
        cause = f"the open tables are behind: {problem}"
        yield Problem(
            "tables_behind",
            cause,
            "mend the cause, which `ebbtide verify` may show; they catch up by themselves",
            "ebbtide verify",
        )


def _expiry(status: Json) -> Iterator[Problem]:
    last = status["expiry"]["last_pass"]
    if last and last.get("brake"):
        going = last["overdue"]["unconfirmed"]
        cause = (
            f"nothing expires: the pass at {last['at']} would have removed {going:,}, "
            f"over a quarter of the archived executions, and {EXPLANATIONS[last['brake']]}"
        )
        confirm = "ebbtide policy confirm"
        yield Problem(
            "policy_braked", cause, f"check the policy file and the clock, then run `{confirm}`", confirm
        )


def _erasures(status: Json) -> Iterator[Problem]:
    expiry = status["expiry"]
    for each in expiry["erasures"]:
        left = [f"{each['undecided']:,} yet to be decided"] if each["undecided"] else []
        left += (
            f"{place['executions']:,} left in {name} ({place['reasons'][0]})"
            for name, place in each["remaining"].items()
        )
        yield Problem(
            "erasure_pending",
            f"the erasure {each['request_id']}, asked at {each['requested_at']}, is not complete: "
            + "; ".join(left),
            "mend whatever it waits for; it completes by itself"
            if expiry["enabled"]
            else "run the expirer with EBBTIDE_EXPIRE_ENABLED=true",
            command_for("ebbtide erasures", each["request_id"]),
            each["execution_id"],
            each["part"],
            each["request_id"],
        )
    if more := expiry["pending_erasures"] - len(expiry["erasures"]):
        cause = f"further erasures are not complete: {more:,}"
        yield Problem("erasure_pending", cause, "see what each waits for", "ebbtide erasures")


def _disks(status: Json) -> Iterator[Problem]:
    hot, floor = status["hot"], status["floor"]
    if cause := _why_full("the hot store", hot["volume"]):
        reason, most = max(hot["bytes_by_reason"].items(), key=lambda each: each[1])
        cause += f"; the hot store has {size(hot['bytes'])} there"
        yield Problem(
            "disk_full",
            cause + (f", of which {size(most)} is kept as {reason}" if most else ""),
            _REMEDIES["store_full"],
            "ebbtide prune --dry-run",
            floor["blocked_by"],
            floor["blocker_part"],
        )
    if cause := _why_full("the archive", status["archive"]["volume"]):
        remedy = "free space on the volume, enlarge it, or have a policy expire more"
        yield Problem("disk_full", cause, remedy, "ebbtide check archiver")


def _why_full(store: str, volume: Json | None) -> str | None:
    if volume is None or volume["free_bytes"] >= min(volume["total_bytes"] * _FULL_SHARE, _FULL_BYTES):
        return None
    return (
        f"the volume of {store} is full: {size(volume['free_bytes'])} of {size(volume['total_bytes'])} free"
    )


def _stuck(status: Json) -> Iterator[Problem]:
    """The one that holds the floor back may be healthy, and hide those that hold the bytes."""
    floor, hot = status["floor"], status["hot"]
    largest = hot["largest_silent"]
    if is_large := largest and largest["of_bytes"] >= _SILENT_SHARE * hot["bytes"]:
        holds = f"; it holds {size(largest['bytes'])} of the hot store's {size(hot['bytes'])}"
        if others := largest["of_executions"] - 1:
            holds += (
                f", and {others:,} more that are silent hold {size(largest['of_bytes'] - largest['bytes'])}"
            )
        yield _silent(largest["execution_id"], largest["silent_seconds"], holds, None)
    if (
        floor["blocker_status"] == "running"
        and floor["blocker_silent_seconds"] > stuck_seconds(status["archive"]["retention_hours"])
        and not (is_large and largest["execution_id"] == floor["blocked_by"])
    ):
        yield _silent(floor["blocked_by"], floor["blocker_silent_seconds"], "", floor["blocker_part"])


def _silent(execution_id: str, seconds: float, holds: str, part: str | None) -> Problem:
    abandon = command_for("ebbtide abandon", execution_id)
    return Problem(
        "stuck_execution",
        f"execution {execution_id} has not ended, and has been silent for {seconds:,.0f} s{holds}",
        f"if it is dead, run `{abandon}`, or set EBBTIDE_ABANDON_AFTER_HOURS",
        abandon,
        execution_id,
        part,
    )


def _volume(status: Json) -> Iterator[Problem]:
    tail, hot = status["tail"], status["hot"]
    if (target := hot["target"]) and (reason := target["unmet_reason"]):
        named = {
            "running": hot["largest_running"],
            "archive_failing": next(iter(status["archive"]["failures"]), None),
        }
        execution_id = (named.get(reason) or {}).get("execution_id")
        part = hot["unreadable_part"] if reason == "unreadable" else None
        subject = execution_id or part
        yield Problem(
            "target_unmet",
            f"the hot store is {size(target['over_bytes'])} over its target: {target['detail']}",
            "mend that, or raise the target",
            command_for("ebbtide why", subject) if subject else "ebbtide prune --dry-run",
            execution_id,
            part,
        )
    if tail["fullest_share"] > 0.8:
        yield Problem(
            "tail_filling",
            "the tail is over 80% full",
            "see that the sealer, projector and replicator work, or raise EBBTIDE_TAIL_MAX_BYTES",
            "ebbtide seal",
        )
    if hot["bytes_by_reason"]["unreadable"]:
        cause = "parts can't be put through the gate; `ebbtide prune --dry-run` says why"
        yield Problem("unreadable", cause, f"run `{_REPAIR}`", _REPAIR, part=hot["unreadable_part"])
    if tail["quarantined_lines"]:
        cause = f"{tail['quarantined_lines']:,} lines in the tail were not events"
        yield Problem("quarantine", cause, "see `ebbtide quarantine list`", "ebbtide quarantine list")
