"""`make steady`: a steady load on a real `ebbtide up`, without a size target and then with one."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from matplotlib.figure import Figure

from tests.support.system import System

WINDOWS = 20
EVENTS_A_SECOND = 300
REQUESTS_A_SECOND = 5
AT_ONCE = 5
STUCK = ("stuck-1", "stuck-2", "stuck-3")
TARGET_SHARE = 0.8
"""The target, as a share of the bytes that are sealed in one window."""

Series = list[tuple[float, float]]
"""Values by time, in windows."""


@dataclass
class Run:
    target: int | None
    hot: Series = field(default_factory=list)
    parts: Series = field(default_factory=list)
    tail: Series = field(default_factory=list)
    memory: dict[str, Series] = field(default_factory=dict)
    largest_seal: int = 0
    sealed: int = 0
    rewritten: int = 0
    whole: bool = False

    @property
    def title(self) -> str:
        return f"Target of {self.target / 1e3:.0f} kB" if self.target else "No target"

    @property
    def bound(self) -> int:
        return self.target + 2 * self.largest_seal


def load(seed: int) -> Iterator[dict]:
    """Executions of 30 to 90 events, interleaved, and an event a second from each one that never ends."""
    rng, ids = random.Random(seed), count()
    left: dict[str, int] = {}
    for n in count():
        event = {"event_id": str(n), "event_type": "step"}
        if n % EVENTS_A_SECOND < len(STUCK):
            yield event | {"execution_id": STUCK[n % EVENTS_A_SECOND]}
            continue
        while len(left) < AT_ONCE:
            left[f"order-{next(ids)}"] = rng.randint(30, 90)
        execution_id = rng.choice(list(left))
        left[execution_id] -= 1
        if not left[execution_id]:
            del left[execution_id]
            event["outcome"] = "completed"
        yield event | {"execution_id": execution_id, "body": {"result": rng.randbytes(250).hex()}}


def produce(system: System, began: float, seconds: float, seed: int) -> dict[str, list[str]]:
    """Return the event ids of the executions that never end."""
    events, sent = load(seed), {execution_id: [] for execution_id in STUCK}
    for request in range(int(seconds * REQUESTS_A_SECOND)):
        time.sleep(max(began + request / REQUESTS_A_SECOND - time.monotonic(), 0))
        batch = [next(events) for _ in range(EVENTS_A_SECOND // REQUESTS_A_SECOND)]
        system.ingest.post("/api/events", json=batch).raise_for_status()
        for event in batch:
            if event["execution_id"] in sent:
                sent[event["execution_id"]].append(event["event_id"])
    return sent


def sample_disk(system: System, run: Run, at: float) -> None:
    files = {}
    for folder, _, names in os.walk(system.data_dir / "hot"):
        for name in names:
            with suppress(FileNotFoundError):
                files[name] = os.stat(os.path.join(folder, name))
    # A file has two names for a moment while it is put in place.
    run.hot.append((at, sum({file.st_ino: file.st_size for file in files.values()}.values())))
    run.parts.append((at, sum(name.endswith(".jsonl.zst") for name in files)))
    run.largest_seal = max([run.largest_seal, *(files[name].st_size for name in files if "-seal-" in name)])


def sample_services(system: System, run: Run, at: float) -> None:
    run.tail.append((at, system.api.get("/api/status").raise_for_status().json()["tail"]["bytes"]))
    names = {pid: name for name, pid in system.endpoints["pids"].items()}
    listing = subprocess.check_output(["ps", "-o", "pid=,rss=", "-p", ",".join(map(str, names))], text=True)
    for pid, kib in (map(int, line.split()) for line in listing.splitlines()):
        run.memory.setdefault(names[pid], []).append((at, kib * 1024))


def measure(data_dir: Path, window: float, seed: int, target: int | None) -> Run:
    settings = {
        "retention_hours": window / 3600,
        "seal_max_records": int(EVENTS_A_SECOND * window / 5),
        "prune_grace_secs": window / 50,
        "hot_target_bytes": target or "",
    }
    run = Run(target)
    with (
        closing(System(data_dir, ["--archive", "--prune"], settings)) as system,
        ThreadPoolExecutor() as pool,
    ):
        system.start()
        began = time.monotonic()
        producer = pool.submit(produce, system, began, WINDOWS * window, seed)

        def watch(sample, every: float) -> None:
            while not producer.done():
                sample(system, run, (time.monotonic() - began) / window)
                time.sleep(every)

        for watcher in [pool.submit(watch, sample_disk, 0.05), pool.submit(watch, sample_services, 0.9)]:
            watcher.result()
        hot = system.api.get("/api/status").json()["hot"]
        run.sealed, run.rewritten = hot["sealed_bytes"], hot["rewritten_bytes"]
        run.whole = all(
            [json.loads(line)["event_id"] for line in history(system, execution_id)] == event_ids
            for execution_id, event_ids in producer.result().items()
        )
        system.stop()
    return run


def history(system: System, execution_id: str) -> list[str]:
    path, headers = f"/api/executions/{execution_id}/events", {"Accept": "application/x-ndjson"}
    return system.api.get(path, headers=headers).raise_for_status().text.splitlines()


def levels_off(name: str, series: Series, growth: float) -> tuple[bool, str]:
    """Compare windows 5 to 12 with 13 to 20. What grows in step with the load would double."""
    earlier, later = (
        sum(values) / len(values)
        for values in ([value for at, value in series if start <= at < start + 8] for start in (4, 12))
    )
    peak = max(value for _, value in series)
    return later <= earlier * growth, f"{name}: mean {earlier:,.0f}, then {later:,.0f}; peak {peak:,.0f}"


def checks(run: Run) -> Iterator[tuple[bool, str]]:
    yield levels_off("hot bytes", run.hot, 1.25)
    yield levels_off("parts", run.parts, 1.25)
    yield levels_off("tail bytes", run.tail, 1.25)
    for service, series in run.memory.items():
        yield levels_off(f"{service} memory", series, 1.1 if service == "nats" else 1.05)
    if run.target:
        peak = max(size for _, size in run.hot)
        yield peak < run.bound, f"hot bytes peak at {peak:,}; the target plus two parts is {run.bound:,}"
    ratio = run.rewritten / run.sealed
    yield ratio < 5, f"{run.rewritten:,} bytes rewritten for {run.sealed:,} sealed: {ratio:.2f} times"
    yield run.whole, "the executions that never end read whole"


def draw(runs: list[Run], path: Path) -> None:
    figure = Figure(figsize=(11, 9), layout="constrained")
    grid = figure.subplots(4, len(runs), sharex=True, sharey="row")
    for (hot, parts, tail, memory), run in zip(grid.T, runs, strict=True):
        lines = [(hot, run.hot, 1e3, None), (parts, run.parts, 1, None), (tail, run.tail, 1e3, None)]
        lines += [(memory, series, 1e6, service) for service, series in run.memory.items()]
        for axes, series, unit, label in lines:
            axes.plot([at for at, _ in series], [value / unit for _, value in series], lw=1, label=label)
        if run.target:
            hot.axhline(run.bound / 1e3, color="firebrick", lw=1, ls="--", label="target plus two parts")
            hot.axhline(run.target / 1e3, color="black", lw=1, ls="--", label="target")
            hot.legend(ncols=2, loc="upper right", fontsize="small")
        hot.set_title(run.title)
        memory.set(xlabel="Retention windows", xlim=(0, WINDOWS), xticks=range(0, WINDOWS + 1, 4))
    labels = ("Hot store on disk, kB", "Part files", "Tail, kB", "Resident memory, MB")
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set(ylabel=label, ylim=(0, axes.get_ylim()[1] * 1.1))
    figure.legend(*grid[3, 0].get_legend_handles_labels(), loc="outside lower center", ncols=8)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--window", type=float, default=5, help="the retention window, in seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plot", type=Path, default=Path("docs/images/steady.png"))
    parser.add_argument("--keep", type=Path, help="a new directory in which to leave the data and logs")
    args = parser.parse_args()
    runs, passed = [], True
    with tempfile.TemporaryDirectory() as scratch:
        root = args.keep or Path(scratch)
        root.mkdir(exist_ok=not args.keep)
        for name in ("free", "target"):
            target = int(runs[0].sealed / WINDOWS * TARGET_SHARE) if runs else None
            runs.append(run := measure(root / name, args.window, args.seed, target))
            print(f"{run.title}; sealed parts of up to {run.largest_seal:,} bytes")
            for good, text in checks(run):
                print(f"  {'ok    ' if good else 'FAILED'} {text}", flush=True)
                passed &= good
    draw(runs, args.plot)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
