"""One way through all of a source's runs that are old enough, a batch at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

from ebbtide.deletion.source_rows import Terms, Verdicts
from ebbtide.domain.times import DAY
from ebbtide.runtime.context import Context
from ebbtide.sources.cleaning.options import CleanUpOptions
from ebbtide.sources.cleaning.stragglers import Stragglers
from ebbtide.stores.base import Reader, Writer


@dataclass
class Sweep(ABC):
    """It only nominates runs. `deletion` judges them."""

    context: Context
    clean_up: CleanUpOptions
    archive: Reader
    audit: Writer | None
    """None for a plan."""
    stragglers: Stragglers
    runs: int = field(default=0, init=False)
    kept: Counter[str] = field(default_factory=Counter, init=False)
    done: bool = field(default=False, init=False)
    after: str | None = field(default=None, init=False)
    """How far it has come, in the kind's own words."""

    def anew(self) -> Self:
        self.stragglers.end_sweep()
        return replace(self)

    @abstractmethod
    async def step(self) -> Verdicts:
        """Deal with the next batch."""

    def _terms_at(self, database_time: int, least_age: float = 0) -> Terms:
        options, now = self.clean_up, min(database_time, self.context.clock.now())
        age = max(options.after_days * DAY, least_age)
        return Terms(now - int(age), options.lose_fields, options.lock_timeout_seconds)
