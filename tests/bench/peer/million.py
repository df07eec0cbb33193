"""Listing, idle passes and starting at 1,000,000 archived executions, against the same at 10,000."""

import asyncio
import os
import shutil
import time
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack, closing
from statistics import median

from ebbtide.local.plan import plan_local
from ebbtide.local.supervisor import Supervisor
from tests.bench.peer.caller import Caller
from tests.bench.peer.cloning import clone_executions
from tests.bench.peer.events import Events
from tests.bench.peer.filling import send, wait_until_pruned, wait_until_sealed
from tests.bench.peer.report import Row
from tests.bench.peer.usage import cpu_seconds, peak_megabytes
from tests.support.rig import Rig
from tests.support.system import System, environment

_REAL, _FEW, _MANY = 200, 10_000, 1_000_000
_PREFIX = "ffffffff"
_FLAGS = ("--archive", "--prune")
_WORKERS = ("sealer", "replicator", "archiver", "pruner", "expirer", "projector")
_STARTS, _REPEATS, _IDLE_SECONDS = 3, 41, 15


def measure(folder, scale):
    many = max(round(_MANY * scale / _FEW), 1) * _FEW
    versus = f"at {many:,} against {_FEW:,}"
    events = _events()
    _archive_and_prune(_system(folder / "real", prune_grace_secs=0.1, prune_interval_secs=1), events)
    with ExitStack() as stack:
        systems = [
            stack.enter_context(closing(_grown(folder / "real", folder / name, size)))
            for name, size in (("many", many), ("few", _FEW))
        ]
        large = systems[0]
        snapshot_seconds = [_start_with_a_snapshot(system) for system in systems]
        yield from _requests(systems, events, versus)
        peaks = {name: peak_megabytes(pid) for name, pid in _services(large).items()}
        for system in systems:
            system.stop()
        yield _starts(systems, versus, snapshot_seconds)
        idle = _idle_percent(large.start(), max(_IDLE_SECONDS * min(scale, 1), 5))
        large.stop()
        yield _idle_passes(systems, versus)
    yield Row(f"Busiest idle service at {many:,}", "% of a core", max(idle.values()), at_most=1, details=idle)
    yield Row(f"Largest service at {many:,}", "peak MB", max(peaks.values()), at_most=300, details=peaks)
    yield Row("Views", "bytes an archived execution", (large.data_dir / "views.db").stat().st_size / many)


def _events():
    """Every execution has a label of its own and a shared one, and every tenth has a parent."""
    events = Events(800, at_once=_REAL, prefix=_PREFIX).endings()
    for number, event in enumerate(event for event in events if event["event_id"] == "0"):
        event["labels"] = {"order": event["execution_id"], "region": event["body"]["context"]["region"]}
        if number % 10 == 9:
            event["parent_id"] = events[0]["execution_id"]
    return events


def _system(data_dir, **settings):
    return System(data_dir, _FLAGS, {"expire_enabled": True} | settings)


def _archive_and_prune(system, events):
    with closing(system):
        send(system.start(), events)
        wait_until_sealed(system, _REAL)
        wait_until_pruned(system, _REAL)
        system.stop()


def _grown(real, data_dir, size):
    shutil.copytree(real, data_dir, ignore=shutil.ignore_patterns("views"))
    clone_executions(data_dir / "views.db", _PREFIX, size)
    os.sync()  # Or the first commit would wait for all of this.
    return _system(data_dir)


def _start_with_a_snapshot(system):
    """The copy has none, so the projector takes one at once. Return how long that takes."""
    system.start()
    began = time.perf_counter()
    system.wait_for(lambda: any(system.data_dir.glob("snapshots/views/*/*/snapshot.json")), 900, "a snapshot")
    return time.perf_counter() - began


def _requests(systems, events, versus):
    first = events[0]
    workflow, region = f"workflow={first['workflow']}", f"label=region:{first['labels']['region']}"
    filters = {
        "all": "",
        "workflow": workflow,
        "failed": "status=failed",
        "running": "status=running",
        "hot": "source=hot",
        "own label": f"label=order:{first['execution_id']}",
        "shared label": region,
        "parent": f"parent_id={first['execution_id']}",
        "older": "to=2024-03-03T23:30:00Z",
        "workflow, running": f"{workflow}&status=running",
        "workflow, cancelled": f"{workflow}&status=cancelled",
        "workflow, hot": f"{workflow}&source=hot",
        "unknown workflow, completed": "workflow=none&status=completed",
        "unknown workflow, archived": "workflow=none&source=archive",
        "own label, completed": f"label=order:{first['execution_id']}&status=completed",
        "shared label, running": f"{region}&status=running",
        "parent, completed": f"parent_id={first['execution_id']}&status=completed",
    }
    with ExitStack() as stack:
        callers = [stack.enter_context(closing(Caller(system.endpoints["api"]))) for system in systems]
        listings = {}
        for name, query in filters.items():
            path = f"/api/executions?limit=100&{query}"
            [count] = {len(caller.json(path)["executions"]) for caller in callers}
            assert count == 100 or name != "all"
            listings[name] = _request_milliseconds(callers, path)
        status = _request_milliseconds(callers, "/api/status")
        narrowed = _request_milliseconds(callers, f"/api/status?{workflow}", repeats=5)
    worst = max(listings.values(), key=lambda pair: pair[0] / pair[1])
    yield Row(f"A listing page of 100 {versus}", "ms", *listings["all"], at_most=1.5)
    yield Row(
        f"The worst of {len(filters)} listing filters {versus}", "ms", *worst, at_most=1.5, details=listings
    )
    yield Row(f"Status {versus}", "ms", *status, at_most=1.5, details={"of_one_workflow": narrowed})


def _request_milliseconds(callers, path, repeats=_REPEATS):
    times = defaultdict(list)
    for caller in _in_turns(callers, repeats):
        began = time.perf_counter()
        caller.get(path)
        times[caller].append((time.perf_counter() - began) * 1000)
    return [median(times[caller]) for caller in callers]


def _starts(systems, versus, snapshot_seconds):
    """Each run leaves a new fact behind, so that no start finds its snapshot up to date."""
    times, cpu = defaultdict(list), defaultdict(list)
    for system in _in_turns(systems, _STARTS):
        began = time.perf_counter()
        system.start().api.get("/api/executions?limit=1").raise_for_status()
        times[system].append(time.perf_counter() - began)
        cpu[system].append(sum(map(cpu_seconds, _services(system).values())))
        send(system, [{"execution_id": "running", "event_type": "step"}])
        system.cli("seal")
        system.stop()
    return Row(
        f"Start to ready {versus}",
        "s",
        *(median(times[system]) for system in systems),
        at_most=1.5,
        details={
            "services_cpu_seconds": [median(cpu[system]) for system in systems],
            "first_snapshot_seconds": snapshot_seconds,
        },
    )


def _idle_percent(system, seconds):
    time.sleep(3)  # The first passes belong to the start.
    pids = _services(system)
    before, began = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.perf_counter()
    time.sleep(seconds)
    elapsed = time.perf_counter() - began
    return {name: (cpu_seconds(pid) - before[name]) / elapsed * 100 for name, pid in pids.items()}


def _idle_passes(systems, versus):
    with ExitStack() as stack:
        rigs = []
        for system in systems:
            supervisor = Supervisor(plan_local(system.data_dir, environment({}), port=0), lambda line: None)
            url = stack.enter_context(supervisor.nats_only())
            rigs.append(Rig(system.data_dir, url, system.settings | {"log": None, "tail_max_bytes": None}))
        passes = asyncio.run(_pass_milliseconds(rigs))
    totals = map(sum, zip(*passes.values(), strict=True))
    return Row(f"An idle pass of every worker {versus}", "ms", *totals, at_most=1.5, details=passes)


async def _pass_milliseconds(rigs):
    async with AsyncExitStack() as stack:
        for rig in rigs:
            stack.push_async_callback((await rig.open()).close)
            await rig.settle(*_WORKERS)
            rig.projecting = False
        passes = {}
        for name in _WORKERS:
            times = defaultdict(list)
            for rig in _in_turns(rigs, _REPEATS):
                worker = (await rig.service(name)).worker
                began = time.perf_counter()
                outcome = await worker.run_pass()
                times[rig].append((time.perf_counter() - began) * 1000)
                assert not (outcome.failed or outcome.again), f"the {name} is not idle"
            passes[name] = [median(times[rig]) for rig in rigs]
        return passes


def _in_turns(pair, repeats):
    """A B, B A, and so on: a drift in the machine's speed falls on both alike."""
    return [side for repeat in range(repeats) for side in pair[:: -1 if repeat % 2 else 1]]


def _services(system):
    return {name: pid for name, pid in system.endpoints["pids"].items() if name != "nats"}
