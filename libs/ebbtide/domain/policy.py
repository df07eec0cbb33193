"""A retention policy, and holds: what must stay, and what may go."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from sys import maxsize

from ebbtide.domain.times import DAY


def matches_pattern(pattern: str, workflow: str | None) -> bool:
    """`*` stands for any text and `?` for one character. Everything else, brackets too, is itself."""
    return fnmatchcase(workflow or "", pattern.replace("[", "[[]"))


@dataclass(frozen=True, slots=True)
class Match:
    """The executions that a rule applies to.

    An empty field matches anything; otherwise any one of its values must.
    """

    workflows: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()

    def __call__(self, workflow: str | None, kind: str, status: str) -> bool:
        return (
            (not self.kinds or kind in self.kinds)
            and (not self.statuses or status in self.statuses)
            and (not self.workflows or any(matches_pattern(pattern, workflow) for pattern in self.workflows))
        )


@dataclass(frozen=True, slots=True)
class Rule:
    """One rule of a retention policy."""

    name: str
    match: Match = Match()
    keep_days: float | None = None
    keep_newest: int | None = None
    older_than_days: float | None = None
    beyond_newest: int | None = None
    hot_hours: float | None = None

    def is_past_maximum(self, age: int, rank: int) -> bool:
        """`rank` is 1 for the newest of a series."""
        return (self.older_than_days is not None and age > self.older_than_days * DAY) or (
            self.beyond_newest is not None and rank > self.beyond_newest
        )

    def can_expire(self, age: int) -> bool:
        """Whether one of this age expires, given enough newer ones."""
        return self.is_past_maximum(age, maxsize) and not self.is_within_minimum(age, maxsize)

    def newer_needed(self, age: int) -> int:
        """How many newer executions its series must have for one of this age to expire."""
        too_old = self.is_past_maximum(age, 0)
        return max(self.keep_newest or 0, 0 if too_old else self.beyond_newest or 0)

    def is_within_minimum(self, age: int, rank: int) -> bool:
        return (self.keep_days is not None and age <= self.keep_days * DAY) or (
            self.keep_newest is not None and rank <= self.keep_newest
        )


@dataclass(frozen=True, slots=True)
class Policy:
    """A retention policy: its rules, in order."""

    rules: tuple[Rule, ...] = ()
    digest: str = ""

    def governing(self, workflow: str | None, kind: str, status: str) -> int | None:
        """Return the position of the first rule that matches."""
        return next((n for n, rule in enumerate(self.rules) if rule.match(workflow, kind, status)), None)


@dataclass(frozen=True, slots=True)
class Hold:
    """An order to keep executions, whatever the policy says.

    On one id, or on every workflow that matches a pattern.
    """

    on: str
    target: str
    reason: str = ""
    by: str = ""
    placed_at: int = 0


class Holds:
    """The holds that are in force."""

    def __init__(self, holds: Iterable[Hold]) -> None:
        self.all = list(holds)
        self._by_id = {hold.target: hold for hold in self.all if hold.on == "execution"}
        self._by_workflow: dict[str | None, list[Hold]] = {}
        self._patterns = [hold for hold in self.all if hold.on == "workflow"]

    def has(self, on: str, target: str) -> bool:
        return any((hold.on, hold.target) == (on, target) for hold in self.all)

    def on(self, execution_id: str, workflow: str | None) -> list[Hold]:
        if workflow not in self._by_workflow:
            self._by_workflow[workflow] = [h for h in self._patterns if matches_pattern(h.target, workflow)]
        own = self._by_id.get(execution_id)
        return [own, *self._by_workflow[workflow]] if own else self._by_workflow[workflow]
