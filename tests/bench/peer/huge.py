"""The memory of each service while one execution of 500,000 events is archived, pruned and read."""

from contextlib import closing

from tests.bench.peer.filling import LAYOUTS
from tests.bench.peer.report import Row
from tests.support.system import System
from tests.system.limits.test_huge_execution import COUNT, SETTINGS, peaks_of_a_life


def measure(folder, scale):
    count = int(COUNT * scale)
    for layout in LAYOUTS:
        with closing(System(folder / layout, [], SETTINGS | {"archive_layout": layout}).start()) as system:
            peaks = peaks_of_a_life(system, count)
        title = f"Largest service with one execution of {count:,} events, {layout}"
        yield Row(title, "peak MB", max(peaks.values()), at_most=400, details=peaks)
