"""Which layout a seed archives in, and what happens only where there are packs.

All of it is drawn from a stream of its own, so a seed without packs runs as if there were no such thing.
"""

from contextlib import ExitStack, contextmanager
from random import Random
from unittest.mock import patch

from ebbtide.archive import object_copy
from ebbtide.archive.packs import builder, events_file
from ebbtide.domain import packs
from ebbtide.views import backlog
from ebbtide_archiver import repacker, service
from ebbtide_expirer import repack

LAYOUTS = PACKED, PER_EXECUTION = "packed", "per-execution"
_LIMITS = (
    ("MAX_ROWS", (packs, builder), (2, 4, 8, 20_000)),
    ("CUT_EXECUTIONS", (packs, backlog, service), (1, 2, 10_000)),
    ("_FEWEST_MERGED", (packs,), (2, 2, 3)),
    ("_LEAST_GROWTH", (packs,), (1, 1.3)),
    ("SEGMENT_BYTES", (object_copy,), (1, 300, 2**23)),
    ("GROUP_RAW_BYTES", (events_file,), (400, 2**18)),
    ("PAGE_EXECUTIONS", (repacker,), (2, 5000)),
    ("_PAGE", (repack,), (2, 5000)),
)
"""Each limit, the modules that hold it, and values that four small executions can reach."""


class Layout:
    def __init__(self, seed, wanted=None):
        self.random = random = Random(f"layout {seed}")
        drawn = random.choice(LAYOUTS)
        self.has_packs = (wanted or drawn) == PACKED
        self.setting = random.choice(LAYOUTS) if self.has_packs else PER_EXECUTION
        """What a process that starts now is given."""
        self.limits = {name: random.choice(values) for name, _, values in _LIMITS if self.has_packs}
        self._interval_seconds = random.choice((0.001, 0.001, 900.0))

    def applied_to(self, settings):
        if not self.has_packs:
            return settings
        return settings.model_copy(
            update={"archive_layout": self.setting, "archive_interval_secs": self._interval_seconds}
        )

    @contextmanager
    def lowered_limits(self):
        with ExitStack() as lowered:
            for name, modules, _ in _LIMITS if self.has_packs else ():
                for module in modules:
                    lowered.enter_context(patch.object(module, name, self.limits[name]))
            yield
