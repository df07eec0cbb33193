"""What the direct SQLite lookups and the template process save: `python -m tests.bench.bypasses`."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from statistics import median
from unittest.mock import patch

from ebbtide.local.ports import free_ports
from ebbtide.local.supervised import service_is_ready
from tests.bench.peer.caller import Caller
from tests.bench.peer.events import Events
from tests.bench.peer.filling import send, wait_until_pruned, wait_until_sealed
from tests.bench.peer.usage import cpu_seconds
from tests.support.system import System, environment

_NO_LOOKUPS = """
from ebbtide.views import database, lookups
lookups.Lookup.__call__ = lambda self, connection, **values: connection.execute(self._statement, values).all()
async def look_up(self, *args, **kwargs): return self.run_now(*args, **kwargs)
database.Views.look_up = look_up
"""
_NO_TEMPLATE = "from ebbtide.local import launcher; launcher._CAN_FORK = False"
_TURNS, _READS_IN_A_TURN = 30, 50


def _ebbtide(change):
    return (sys.executable, "-c", f"{change}\nfrom ebbtide.cli.main import main; main()")


def _report(what, ours, plain):
    saved = 1 - median(a / b for a, b in zip(ours, plain, strict=True))
    print(f"{what}: {median(ours):.1f} with, {median(plain):.1f} without, {saved:.0%} saved", flush=True)


def _reading(system, ids):
    """Two apis on one log take turns at the same executions."""
    data, random, sides = system.data_dir, Random(1), []
    places = {"hot_url": data / "hot", "archive_url": data / "archive", "nats_url": system.nats_url}
    places |= {"database_url": f"sqlite:///{data}/views.db", "host": "127.0.0.1", "log_level": "ERROR"}
    with ExitStack() as stack:
        for change, port in zip(("", _NO_LOOKUPS), free_ports(2), strict=True):
            api = subprocess.Popen(
                [*_ebbtide(change), "run", "api"], env=environment(places | {"port": port})
            )
            stack.enter_context(api)
            stack.callback(api.terminate)
            system.wait_for(partial(service_is_ready, port))
            sides.append((api.pid, stack.enter_context(closing(Caller(f"http://127.0.0.1:{port}"))), []))
        for _ in range(_TURNS):
            turn = random.choices(ids, k=_READS_IN_A_TURN)
            for pid, caller, milliseconds in random.sample(sides, 2):
                before = cpu_seconds(pid)
                for execution_id in turn:
                    caller.get(f"/api/executions/{execution_id}/events")
                milliseconds.append((cpu_seconds(pid) - before) * 1000 / len(turn))
    return [milliseconds for *_, milliseconds in sides]


def _starting(folder, change):
    """CPU seconds and proportional memory of the services, their parent and `up`, once all are ready."""
    with patch("tests.support.system.EBBTIDE", _ebbtide(change)), closing(System(folder, [], {})) as system:
        pids = {pid for name, pid in system.start().endpoints["pids"].items() if name != "nats"}
        pids |= {_number(pid, "status", "PPid:") for pid in pids} | {system.process.pid}
        used = (
            sum(map(cpu_seconds, pids)),
            sum(_number(pid, "smaps_rollup", "Pss:") for pid in pids) * 1024 / 1e6,
        )
        system.stop()
    return used


def _number(pid, file, label):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(label))


def main(folder):
    ours, plain = zip(
        *([_starting(folder / "a", c) for c in ("", _NO_TEMPLATE)] for _ in range(3)), strict=True
    )
    for n, what in enumerate(("Start to ready, CPU seconds", "Memory when ready, MB")):
        _report(what, [each[n] for each in ours], [each[n] for each in plain])
    source = Events(800)
    events = [*islice(source, 120_000), *source.endings()]
    ids = sorted({event["execution_id"] for event in events})
    with closing(System(folder / "b", [], {"prune_grace_secs": 0.1, "prune_interval_secs": 5})) as system:
        send(system.start(), events)
        wait_until_sealed(system, len(ids))
        _report("A read from parts, CPU ms", *_reading(system, ids))
        system.stop()
        system.flags = ["--archive", "--prune"]
        wait_until_pruned(system.start(), len(ids))
        _report("A read from a local archive, CPU ms", *_reading(system, ids))
        system.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ebbtide-bench-") as made:
        main(Path(made))
