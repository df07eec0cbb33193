"""Logging each change in why a part stays, and in who holds the floor, once."""

import logging

from ebbtide.domain.reasons import KeptReason, Rules, why_kept
from ebbtide.views.survey import Survey

log = logging.getLogger(__name__)


class Changes:
    """Logs what has changed since the last pass."""

    def __init__(self) -> None:
        self._reasons: dict[str, KeptReason] | None = None
        self._blocker: str | None = None

    def note(self, survey: Survey, rules: Rules) -> None:
        parts = [part for part in survey.parts if part.live or part.local]
        reasons = {part.name: why_kept(part, rules) for part in parts}
        # What a start finds is no change, and may be thousands of parts.
        before = reasons if self._reasons is None else self._reasons
        for part in parts:
            reason = reasons[part.name]
            # A refusal was logged, with its detail, when the gate gave it.
            if reason not in (before.get(part.name), part.refusal):
                log.info("part %s: kept as %s, was %s", part.name, reason, before.get(part.name, "new"))
        self._reasons = reasons
        blocker = survey.blocker.execution_id if survey.blocker else None
        if blocker != self._blocker:
            log.info("the floor is held by %s", "nothing" if blocker is None else f"execution {blocker!r}")
        self._blocker = blocker
