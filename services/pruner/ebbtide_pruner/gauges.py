"""The pruner's metrics. They work with pruning off, too."""

from prometheus_client import Gauge

from ebbtide.domain.reasons import REFUSALS, RELEASED_BY, Rules, hot_bytes, why_kept
from ebbtide.domain.times import SECOND
from ebbtide.runtime.context import Context
from ebbtide.views.parts import Blocker
from ebbtide.views.survey import Survey
from ebbtide_pruner.changes import Changes
from ebbtide_pruner.contents import STATES, bytes_by_state, count_lingering


class Gauges:
    """The pruner's metrics."""

    def __init__(self, context: Context) -> None:
        metrics = context.metrics
        self._clock = context.clock
        self._blocker: Blocker | None = None
        self._changes = Changes()
        self.reclaimed = metrics.counter(
            "prune_bytes_reclaimed_total", "Bytes of hot files that were deleted."
        )
        self.swept = metrics.counter(
            "parts_swept_total", "Part files deleted because their announcement lost."
        )
        self._refused = metrics.counter("prune_refused_total", "Parts kept, once a pass.", reason=REFUSALS)
        self._hot_bytes = metrics.gauge(
            "hot_bytes", "Bytes on the hot volume, by why they stay.", reason=RELEASED_BY
        )
        self._contents = metrics.gauge(
            "hot_content_bytes", "Bytes of part files, by the state of their records.", state=STATES
        )
        self._lingering = metrics.gauge("parts_lingering", "Part files that have outlived the window.")
        self._floor = metrics.gauge("retention_floor_sequence", "Everything below has passed the gate.")
        self._blocked_by: Gauge = metrics.gauge(
            "retention_floor_blocked_by_execution",
            "1 for the execution that holds the floor.",
            execution_id=[""],
        )
        metrics.gauge(
            "retention_oldest_non_archivable_age_seconds", "Since that execution's first event came."
        ).set_function(self._blocked_seconds)
        metrics.gauge(
            "retention_blocker_silent_seconds", "Since its last event came, if it is running."
        ).set_function(self._silent_seconds)
        metrics.gauge("prune_enabled", "1 if hot parts may go.").set(context.rules().prune_enabled)

    def show(self, survey: Survey, rules: Rules, unannounced_bytes: int) -> int:
        """Return the bytes on the hot volume."""
        by_reason = hot_bytes(survey.parts, rules, survey.quarantine_bytes, unannounced_bytes)
        for reason, size in by_reason.items():
            self._hot_bytes.labels(reason).set(size)
        for state, share in bytes_by_state(survey.parts).items():
            self._contents.labels(state).set(round(share))
        self._lingering.set(count_lingering(survey.parts, rules.due_before))
        self._changes.note(survey, rules)
        self._floor.set(min(shard.floor for shard in survey.shards))
        before, now = (found.execution_id if found else "" for found in (self._blocker, survey.blocker))
        self._blocked_by.labels(now).set(bool(now))
        if before != now:
            self._blocked_by.remove(before)
        self._blocker = survey.blocker
        return sum(by_reason.values())

    def count_refusals(self, survey: Survey, rules: Rules) -> dict[str, int]:
        kept: dict[str, int] = {}
        for reason in (why_kept(part, rules) for part in survey.parts if part.live):
            kept[reason] = kept.get(reason, 0) + 1
        if rules.prune_enabled:
            for reason in REFUSALS:
                self._refused.labels(reason).inc(kept.get(reason, 0))
        return kept

    def _silent_seconds(self) -> float:
        if self._blocker is None or self._blocker.status != "running":
            return 0
        return max(self._clock.now() - self._blocker.last_received_at, 0) / SECOND

    def _blocked_seconds(self) -> float:
        return max(self._clock.now() - self._blocker.first_received_at, 0) / SECOND if self._blocker else 0
