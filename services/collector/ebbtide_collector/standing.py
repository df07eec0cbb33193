"""How one source is doing, for `ebbtide status` and the metrics."""

import logging
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ebbtide.bus.checkpoints import Progress
from ebbtide.domain.clock import Clock
from ebbtide.domain.collecting import Admitted, nears_retention
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.times import SECOND
from ebbtide.sources.kind import CleanedUp
from ebbtide.sources.options import SourceOptions

log = logging.getLogger(__name__)

_RATE_OVER = 60 * SECOND
_MESSAGE_CHARACTERS = 600
_WARNINGS_SHOWN = 5


@dataclass
class Trouble:
    """The failures of one kind of work. The last one is still shown when the work goes on."""

    failing: bool = False
    last_error: str | None = None
    last_error_at: int | None = None
    failures: int = 0
    in_a_row: int = 0

    def ended(self, what: str) -> None:
        if self.failing:
            log.info("%s works again", what)
        self.failing, self.in_a_row = False, 0


@dataclass
class Standing:
    """What this process knows of one source."""

    options: SourceOptions
    clock: Clock
    progress: Progress = field(default_factory=Progress)
    collecting: Trouble = field(default_factory=Trouble)
    cleaning: Trouble | None = None
    retention_seconds: float | None = None
    warnings: Sequence[str] = ()
    events: int = 0
    runs: int = 0
    cleaned: Counter[str] = field(default_factory=Counter)
    kept: dict[str, int] = field(default_factory=dict)
    _counts: deque[tuple[int, int]] = field(default_factory=deque)
    """How many runs were stored by when."""
    _near_retention: bool = False

    def __post_init__(self) -> None:
        self.began_at = self.clock.now()
        self._counts.append((self.began_at, 0))

    @property
    def lag_seconds(self) -> float:
        """Of a source that has yet to say how far it is, the time since this process began to read it."""
        through = self.began_at if self.progress.through is None else self.progress.through
        return max(self.clock.now() - through, 0) / SECOND

    def count(self, admitted: Admitted) -> None:
        self.events += admitted.events
        self.runs += admitted.runs
        now = self.clock.now()
        self._counts.append((now, self.runs))
        while len(self._counts) > 2 and now - self._counts[1][0] > _RATE_OVER:
            self._counts.popleft()

    def count_cleaned(self, step: CleanedUp) -> None:
        self.cleaned.update(runs=step.runs, rows=step.rows, bytes=step.size_bytes)
        self.kept = dict(step.kept)

    def note_warnings(self, warnings: Sequence[str], retention_seconds: float | None) -> None:
        shown = [self._fit_to_show(warning) for warning in warnings[:_WARNINGS_SHOWN]]
        for warning in shown:
            if warning not in self.warnings:
                log.warning("%s: %s", self.options.name, warning)
        self.warnings, self.retention_seconds = shown, retention_seconds or self.retention_seconds

    def watch_retention(self) -> None:
        near = nears_retention(self.lag_seconds, self.retention_seconds)
        if near and not self._near_retention:
            log.warning(
                "%s is %.1f h behind, and its engine deletes a run after %.1f h",
                *(self.options.name, self.lag_seconds / 3600, (self.retention_seconds or 0) / 3600),
            )
        self._near_retention = near

    def note_failure(self, trouble: Trouble, what: str, error: Exception) -> None:
        """With no traceback, which might quote a secret."""
        cause = str(error) if isinstance(error, EbbtideError) else f"{type(error).__name__}: {error}"
        cause = self._fit_to_show(cause)
        if not trouble.failing or cause != trouble.last_error:
            log.error("%s failed: %s", what, cause)
        trouble.failing, trouble.last_error, trouble.last_error_at = True, cause, self.clock.now()
        trouble.failures += 1
        trouble.in_a_row += 1

    def report(self) -> dict[str, Any]:
        (since, before), (until, after) = self._counts[0], self._counts[-1]
        return {
            "name": self.options.name,
            "kind": self.options.kind,
            "through": self.progress.through,
            "usual_lag_seconds": self.options.poll_seconds + getattr(self.options, "settle_seconds", 0),
            "retention_seconds": self.retention_seconds,
            "events": self.events,
            "runs": self.runs,
            "runs_per_second": round((after - before) * SECOND / max(until - since, 1), 1),
            "refused_events": self.progress.refused_events,
            "last_refusal": self.progress.last_refusal,
            "warnings": list(self.warnings),
            "collecting": asdict(self.collecting),
            "clean_up": self.cleaning
            and asdict(self.cleaning)
            | {unit: self.cleaned[unit] for unit in ("runs", "rows", "bytes")}
            | {"kept": self.kept},
        }

    def _fit_to_show(self, message: str) -> str:
        text = " ".join(self.options.hide_secrets(message).split())[:_MESSAGE_CHARACTERS]
        return text.encode(errors="replace").decode()
