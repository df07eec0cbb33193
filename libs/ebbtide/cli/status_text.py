"""A status, as lines for a person."""

from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal as size

from ebbtide.cli.terminal import counted
from ebbtide.domain.reasons import RELEASED_BY

Json = dict[str, Any]
_FSYNC = {
    True: "it is synced to disk before each acknowledgement",
    False: "a power cut can lose acknowledged events: set `sync_interval: always` on each",
    None: "syncing is unknown until a replicator hears from each server in EBBTIDE_NATS_MONITOR_URLS",
}
_FLOORS = {
    "empty": "the log is empty",
    "fully_archived": "everything is archived and pruned",
    "unblocked": "no execution holds it",
}


def status_lines(answer: Json) -> Iterator[tuple[str, str]]:
    executions, tail, floor = answer["executions"], answer["tail"], answer["floor"]
    yield "Executions", "{total:,} sealed: {running:,} running, {archived:,} archived".format(**executions)
    yield from _stages(answer)
    unsealed = counted(tail["unsealed_records"], "event")
    yield "Tail", f"{size(tail['bytes'])} of {size(tail['max_bytes'])}; {unsealed} not sealed yet"
    if tail["quarantined_lines"]:
        yield "", f"{counted(tail['quarantined_lines'], 'bad line')} in quarantine"
    yield from _hot(answer["hot"], answer["prune"])
    yield from _target(answer["hot"])
    yield from _archive(answer["archive"])
    if "footprint" in answer:  # An api of release 0.1.0 has none.
        yield "Footprint", _footprint(answer["footprint"])
    if (savings := answer.get("savings")) and savings["received_bytes"]:
        received = "at least " * (not savings["whole"]) + size(savings["received_bytes"])
        yield "", f"{size(savings['kept_bytes'])} kept in all, of {received} received"
    yield "Floor", f"{floor['sequence']}: " + _FLOORS.get(floor["state"], f"held by {floor['blocked_by']}")
    yield from _expiry(answer["expiry"])
    yield from _durability(answer["durability"])
    if answer["views"]["lag_facts"]:
        yield "Views", f"{counted(answer['views']['lag_facts'], 'fact')} behind"
    yield from _sources(answer.get("sources", []))
    yield from _services(answer["services"])
    yield from _advice(answer)


def _hot(hot: Json, prune: Json) -> Iterator[tuple[str, str]]:
    pruning = "on" if prune["enabled"] else "off"
    yield "Hot", f"{size(hot['bytes'])} in {counted(hot['parts'], 'part')}; pruning is {pruning}"
    if volume := hot.get("volume"):
        yield "", f"its volume has {size(volume['free_bytes'])} of {size(volume['total_bytes'])} free"
    for reason, held in hot["bytes_by_reason"].items():
        if held:
            yield "", f"{size(held)} {reason}, released by {RELEASED_BY.get(reason, 'a later release')}"


def _target(hot: Json) -> Iterator[tuple[str, str]]:
    if hot["evicted_parts"]:
        yield "", f"{counted(hot['evicted_parts'], 'part')} evicted, and read from an off-node replica"
    if target := hot["target"]:
        wanted = [f"at most {size(target['bytes'])}"] if target["bytes"] else []
        wanted += (
            [f"{target['min_free_percent']:g}% of the volume free"] if target["min_free_percent"] else []
        )
        state = "met" if target["met"] else f"{size(target['over_bytes'])} over, and being freed"
        if target["unmet_reason"]:
            state = f"{size(target['over_bytes'])} over, and can't be met: {target['detail']}"
        yield "Target", f"{' and '.join(wanted)}: {state}"


def _archive(archive: Json) -> Iterator[tuple[str, str]]:
    state = f"on, {archive['retention_hours']:g} h after the end" if archive["enabled"] else "off"
    yield (
        "Archive",
        f"{size(archive['bytes'])}; archiving is {state}"
        + (f" ({archive['reason']})" if archive["reason"] else ""),
    )
    due, waiting, failing = (archive[f"{name}_executions"] for name in ("due", "within_window", "failing"))
    yield "", f"{due:,} due, {waiting:,} within the window, {failing:,} failing"
    for failure in archive["failures"][:5]:
        then = "parked" if failure["parked"] else f"next at {failure['retry_at']}"
        yield (
            "",
            "{execution_id}: attempt {attempt} failed at {stage} {key}: {error}; ".format(**failure) + then,
        )


def _footprint(footprint: Json) -> str:
    hot, views, nats, archive = (size(footprint[f"{n}_bytes"]) for n in ("hot", "views", "nats", "archive"))
    count = footprint["archive_objects"]
    objects = "" if count is None else f" in {counted(count, 'object')}"
    return f"hot {hot}, views {views}, NATS {nats}; archive {archive}{objects}"


def _expiry(expiry: Json) -> Iterator[tuple[str, str]]:
    state = "on" if expiry["enabled"] else "off"
    next_pass = f"; the next policy pass is at {expiry['next_pass_at']}" if expiry["next_pass_at"] else ""
    yield "Expiry", f"{state}; {counted(expiry['holds'], 'hold')}{next_pass}"
    overdue = expiry["last_pass"]["overdue"] if expiry["last_pass"] else {}
    for reason, count in overdue.items():
        if count:
            why = (
                "over a quarter of the archive; see `ebbtide policy confirm`"
                if reason == "unconfirmed"
                else reason
            )
            yield "", f"{counted(count, 'execution')} kept past the maximum: {why}"
    if expiry["pending_removals"]:
        yield "", f"{counted(expiry['pending_removals'], 'removal')} pending"
    for removal in expiry["removals"][:5]:
        for place, why in removal["remaining"].items():
            yield "", f"{removal['execution_id']} ({removal['cause']}) is left in {place}: {why}"
    if expiry["dropped_records"]:
        yield "", f"{counted(expiry['dropped_records'], 'record')} of erased executions dropped"


def _durability(durability: Json) -> Iterator[tuple[str, str]]:
    yield "Durability", durability["summary"]
    servers = counted(durability["tail_replicas"], "NATS server")
    yield "", f"the tail is on {servers}; {_FSYNC[durability['tail_fsync']]}"
    for replica in durability["replicas"]:
        lacking = (
            f"lacks {counted(replica['parts_lacking'], 'part')}" if replica["parts_lacking"] else "up to date"
        )
        yield "", f"{replica['name']} (domain {replica['domain']}): {replica['error'] or lacking}"


def _stages(answer: Json) -> Iterator[tuple[str, str]]:
    yield (
        "Stages",
        f"of the workflow {answer['workflow']}"
        if answer["workflow"]
        else "count, bytes, and the longest wait",
    )
    for stage in answer["stages"]:
        if stage["count"]:
            lag = "" if stage["lag_seconds"] is None else _duration(stage["lag_seconds"])
            yield (
                "",
                f"{stage['stage']:<17}{counted(stage['count'], stage['unit']):>20}"
                f"{size(stage['bytes']):>12}{lag:>10}",
            )
    backlog = answer["backlog"]
    if backlog["executions"]:
        pace = (
            ("waiting behind other workflows" if backlog.get("draining") else "not moving")
            if backlog["eta_seconds"] is None
            else f"{size(backlog['bytes_per_second'])}/s, ETA {_duration(backlog['eta_seconds'])}"
        )
        yield "Backlog", f"{backlog['progress']:.0%} done, {size(backlog['bytes'])} to go; {pace}"


def _sources(sources: list[Json]) -> Iterator[tuple[str, str]]:
    for position, source in enumerate(sources):
        lag = source["lag_seconds"]
        line = f"{source['name']} ({source['kind']}): {'FAILING, ' if source['failing'] else ''}"
        line += "not caught up yet" if lag is None else f"{_duration(lag)} behind"
        line += f"; {counted(source['runs'], 'run')} since the collector started"
        if source["runs_per_second"] and not source["failing"]:
            line += f", {source['runs_per_second']:,g} a second"
        yield "" if position else "Sources", line
        for detail in _source_details(source):
            yield "", f"  {detail}"


def _source_details(source: Json) -> Iterator[str]:
    if source["last_error"]:
        yield f"last error, at {source['last_error_at']}: {source['last_error']}"
    yield from (f"warning: {warning}" for warning in source["warnings"])
    if source["refused_events"]:
        yield f"{counted(source['refused_events'], 'event')} refused, last {source['last_refusal']}"
    if cleaned := source["clean_up"]:
        gone = (
            f"{counted(cleaned['runs'], 'run')} ({counted(cleaned['rows'], 'row')}, {size(cleaned['bytes'])})"
        )
        kept = ", ".join(f"{count:,} {reason}" for reason, count in cleaned["kept"].items() if count)
        yield f"clean-up: {'FAILING, ' if cleaned['failing'] else ''}{gone} deleted" + (
            kept and f"; kept {kept}"
        )
        if cleaned["last_error"]:
            yield f"clean-up's last error, at {cleaned['last_error_at']}: {cleaned['last_error']}"


def _services(services: list[Json]) -> Iterator[tuple[str, str]]:
    for position, service in enumerate(services):
        doing = service["stage"] + (f" {service['done']:,}/{service['total']:,}" if service["total"] else "")
        if service["state"] == "absent":
            doing = "never heard from"
        elif service["state"] in ("stale", "stopped"):
            doing = f"last heard from {_duration(service['seen_seconds_ago'])} ago"
        elif service.get("standby"):
            doing = "standby"
        timings = ", ".join(
            f"{name} {timing['mean_seconds']:g} s" for name, timing in service["timings"].items()
        )
        state = service["state"] if service["state"] == "ok" else service["state"].upper()
        line = f"{service['service']:<11}{state:<8}{service['version']:<7} {service['instance']}  {doing}"
        yield "" if position else "Services", line + (f" (mean: {timings})" if timings else "")


def _advice(answer: Json) -> Iterator[tuple[str, str]]:
    for problem in answer["problems"]:
        yield "Problem", problem["cause"]
        yield "  remedy", problem["remedy"]
        if problem.get("command"):
            yield "  command", problem["command"]
    yield "Next step", answer["next_step"]["advice"]


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
