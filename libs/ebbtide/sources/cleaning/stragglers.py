"""Collecting the runs that a clean-up finds changed, or missing from the archive for too long."""

from collections.abc import Mapping, Sequence
from functools import partial

from ebbtide.bus.appender import Appender
from ebbtide.deletion.source_rows import Verdicts
from ebbtide.domain.clean_up import Stay
from ebbtide.domain.collecting import Intake, admit
from ebbtide.domain.events import Event
from ebbtide.domain.redaction import Redaction
from ebbtide.domain.times import DAY, HOUR
from ebbtide.runtime.context import Context
from ebbtide.sources.options import SourceOptions

_WATCHED_RUNS = 20_000
_PATIENCE = HOUR
_MESSAGE_BYTES = 256 * 1024


class Stragglers:
    """Without this, a run that the follower missed would stay in the engine for ever."""

    def __init__(self, context: Context, options: SourceOptions) -> None:
        self._context = context
        self._options = options
        self._before: dict[tuple[str, int], int] = {}
        self._watched: dict[tuple[str, int], int] = {}
        """For a run and what the archive held of it, from when patience counts."""

    def end_sweep(self) -> None:
        self._before, self._watched = self._watched, {}

    def due(self, ended_at: Mapping[str, int], verdicts: Verdicts) -> dict[str, int]:
        """Return the keys of those to collect now, each with the sequence that the archive has reached."""
        now, wanted = self._context.clock.now(), {}
        if not (rules := self._context.rules()).archive_enabled:
            return {}
        for key, reason in verdicts.kept.items():
            awaited = key, verdicts.held[key].sequence
            overdue = reason == Stay.NOT_ARCHIVED and ended_at[key] < rules.due_before
            differs = reason in (Stay.CHANGED, Stay.INEXACT)
            if not (overdue or differs) or len(self._watched) >= _WATCHED_RUNS:
                continue
            # What is missing is most likely on its way; what has changed may never be.
            since = self._before.get(awaited, now if overdue else now - _PATIENCE)
            if now - since >= _PATIENCE:
                wanted[key], since = awaited[1], now + DAY
            self._watched[awaited] = since
        return wanted

    async def store(self, events: Sequence[Event]) -> None:
        """They are redacted already."""
        bus = self._context.bus
        intake = Intake(self._options.excludes, Redaction(), len(bus.tails))
        for shard, lines in admit(events, intake).lines.items():
            send = partial(bus.tails[shard].append, bus.names.events(shard))
            await Appender(send, _MESSAGE_BYTES).append(lines)
