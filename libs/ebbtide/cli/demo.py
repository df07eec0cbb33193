"""`ebbtide demo`: the life of an execution, told as it happens."""

import os
import random
import signal
import time
from contextlib import suppress

import click

from ebbtide.cli.history import describe_record
from ebbtide.cli.terminal import counted
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import Event
from ebbtide.local.demo import Demo, start_demo
from ebbtide.local.demo_events import generate

_EXECUTIONS = 200
_RUNNING = 5


@click.command()
@click.option("--keep", is_flag=True, help="Stay up afterwards to be explored, until Ctrl-C.")
def demo(keep: bool) -> None:
    """Show the whole life of generated executions in a temporary folder, and check it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    histories = generate(_EXECUTIONS, _RUNNING, time.time_ns() // 1000, random.Random(1))
    _stage("Start", "NATS and every service, each a process, in a temporary folder")
    with start_demo(os.environ) as system:
        hot_bytes = _run_executions(system, histories)
        _finish_executions(system, histories)
        _prune(system, hot_bytes)
        _read_back(system, histories)
        if keep:
            _stay_up(system, next(iter(histories)))


def _stage(name: str, text: str) -> None:
    click.echo(f"{click.style(name.ljust(8), bold=True)} {text}")


def _run_executions(system: Demo, histories: dict[str, list[Event]]) -> int:
    # The endings are held back, or the pruner would be at work before the hot volume is measured.
    count = size = 0
    every = list(histories.values())
    for group in (every[:-_RUNNING], every[-_RUNNING:]):  # A part stays while any execution in it runs.
        events = [event for history in group for event in history if not event.outcome]
        count += len(events)
        size += system.send(sorted(events, key=lambda event: event.time or ""))
        system.seal()
    _stage("Ingest", f"{count:,} events of {len(histories)} executions are durable: {size:,} bytes")
    hot = system.status_when("the seal", lambda now: now["executions"]["total"] == len(histories))["hot"]
    _stage("Seal", f"{hot['bytes']:,} bytes in {counted(hot['parts'], 'hot part')}; all are still running")
    return int(hot["bytes"])


def _finish_executions(system: Demo, histories: dict[str, list[Event]]) -> None:
    endings = [history[-1] for history in histories.values() if history[-1].outcome]
    system.send(endings)
    system.seal()
    _stage("Finish", f"{len(endings)} executions end, dated before the 48-hour window; {_RUNNING} run on")
    system.status_when("the archiver", lambda now: now["executions"]["archived"] == len(endings))
    sizes = system.pack_file_sizes()
    stored = f"{sum(sizes):,} bytes in {len(sizes)} Parquet files"
    _stage("Archive", f"{len(endings)} executions packed and verified: {stored}")


def _prune(system: Demo, before: int) -> None:
    pruned = system.status_when(
        "the pruner", lambda now: now["hot"]["parts"] == 1 and now["hot"]["bytes"] < before / 4
    )
    after = pruned["hot"]["bytes"]
    _stage("Prune", f"hot volume: {before:,} bytes before, {after:,} bytes after; running ones stay")


def _read_back(system: Demo, histories: dict[str, list[Event]]) -> None:
    found = {execution_id: system.check(execution_id, sent) for execution_id, sent in histories.items()}
    for execution_id, (source, _) in found.items():
        if source != (expected := "archive" if histories[execution_id][-1].outcome else "hot"):
            raise EbbtideError(f"the source of {execution_id} is {source}, and should be {expected}")
    example, (source, records) = next(iter(found.items()))
    _stage("Read", f"the history of {example}, source: {source}")
    for record in records:
        _stage("", describe_record(record))
    events = sum(map(len, histories.values()))
    _stage("Check", f"all {events:,} events read back equal and in order, archived or hot")


def _stay_up(system: Demo, example: str) -> None:
    found = system.supervisor.endpoints
    with suppress(KeyboardInterrupt):
        click.echo(
            f"\nIt stays up in {system.supervisor.plan.data_dir} until Ctrl-C, which removes the folder.\n"
            f"The console is at {found.api}/. In another terminal, try:\n"
            f"  export EBBTIDE_API_URL={found.api} EBBTIDE_INGEST_URL={found.ingest} "
            f"EBBTIDE_NATS_URL={found.nats}\n"
            f"  ebbtide status\n  ebbtide ls --status running\n  ebbtide history {example}\n"
            "  ebbtide watch --replay"
        )
        system.supervisor.wait()
