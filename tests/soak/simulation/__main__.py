"""Run seeds of the simulation: `python -m tests.soak.simulation --seeds 1000`, or `--replay SEED`."""

import argparse
import gc
import itertools
import json
import os
import shlex
import sys
import time
import traceback
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.soak.simulation.layouts import LAYOUTS
from tests.soak.simulation.rare_paths import RARE_PATHS, reached
from tests.soak.simulation.remembered import remember_decodings
from tests.soak.simulation.sabotage import SABOTAGES
from tests.soak.simulation.scenario import simulate


def _outcome(mistake, layout, seed):
    gc.collect(0)
    world = simulate(seed, mistake, layout)
    after = "".join(f" ({name})" for name in world.counts if name.startswith("mistake: "))
    return (
        seed,
        world.failure and f"{type(world.failure).__name__}: {world.failure}{after}",
        world.digest,
        world.counts,
    )


def _replay(seed, mistake, layout):
    world = simulate(seed, mistake, layout, print)
    print(json.dumps(world.given | world.layout.limits, indent=1))
    if world.failure:
        traceback.print_exception(world.failure, file=sys.stdout)
    print(f"seed {seed}: {'failed' if world.failure else 'passed'}, trace {world.digest}")
    return bool(world.failure)


def _outcomes(seeds, mistake, layout, jobs):
    outcome = partial(_outcome, mistake, layout)
    if jobs == 1:
        yield from map(outcome, seeds)
        return
    with Pool(jobs) as pool:
        while batch := list(itertools.islice(seeds, 100 * jobs)):
            yield from pool.imap(outcome, batch)


def _run(options):
    started, totals, failed, done = time.monotonic(), Counter(), 0, 0
    paths = Counter()
    seeds = itertools.islice(itertools.count(options.first), options.seeds)
    for seed, failure, digest, counts in _outcomes(seeds, options.mistake, options.layout, options.jobs):
        done, totals = done + 1, totals + counts
        paths.update(reached(counts))
        if failure:
            failed += 1
            again = f"--replay {seed}" + (f" --sabotage {options.sabotage}" if options.sabotage else "")
            again += f" --mistake {shlex.quote(options.mistake)}" if options.mistake else ""
            again += f" --layout {options.layout}" if options.layout else ""
            print(f"seed {seed} failed: {failure}")
            print(f"  to see trace {digest} again: python -m tests.soak.simulation {again}", flush=True)
        if failed >= options.most_failures or time.monotonic() - started > options.seconds:
            break
    for path in RARE_PATHS:
        print(f"{paths[path]:6} seeds reached: {path}")
    print(json.dumps(dict(sorted(totals.items()))))
    last = options.first + done - 1
    print(f"seeds {options.first} to {last}: {failed} failed, in {time.monotonic() - started:.0f} s")
    return bool(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, help="how many; by default, until the time is up")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--most-failures", type=int, default=1)
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one seed, and print all that happens")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break a safety step on purpose")
    parser.add_argument("--mistake", default="", help="draw only the mistakes with this text in their name")
    parser.add_argument("--layout", choices=LAYOUTS, help="give every seed packs, or none; by default, half")
    options = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set of strings follows it, and a replay must be exact.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    if options.sabotage:
        SABOTAGES[options.sabotage]()
    remember_decodings()
    gc.freeze()
    gc.disable()  # A collection closes abandoned generators, at a moment that no seed fixes.
    return (
        _run(options) if options.replay is None else _replay(options.replay, options.mistake, options.layout)
    )


if __name__ == "__main__":
    sys.exit(main())
