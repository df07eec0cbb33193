"""Planning an expiry, and checking a piece of the plan against current facts before it is committed."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ebbtide.domain.policy import Holds, Policy

OVERDUE = ("held", "referenced", "not_archived", "unconfirmed")
"""Why an execution that is past its maximum is still there."""
NO_RULE = -1


class Candidate(NamedTuple):
    execution_id: str
    workflow: str | None
    kind: str
    status: str
    ended_at: int | None
    last_sequence: int
    archived_bytes: int
    archived: bool
    """The archive covers every sealed record of it, and is not known to be damaged."""


class Expiry(NamedTuple):
    execution_id: str
    through: int
    rule: int


@dataclass(slots=True)
class Plan:
    """Arrays by position, since a plan may name millions."""

    counts: Counter[tuple[int, str]] = field(default_factory=Counter)
    """Executions by rule and verdict, which is `expire` or why they stay."""
    sizes: Counter[tuple[int, str]] = field(default_factory=Counter)
    archived: int = 0
    ids: list[str] = field(default_factory=list)
    throughs: "array[int]" = field(default_factory=lambda: array("q"))
    rules: "array[int]" = field(default_factory=lambda: array("i"))
    order: "array[int]" = field(default_factory=lambda: array("i"))
    """Positions that go one by one: each comes after all that point to it."""
    knots: list[list[int]] = field(default_factory=list)
    """Positions in or behind cycles, which can only go together."""

    def total(self, verdict: str) -> int:
        return sum(count for (_, found), count in self.counts.items() if found == verdict)

    @property
    def needs_confirmation(self) -> bool:
        return self.total("expire") * 4 > self.archived

    def batches(self, size: int) -> Iterator[list[Expiry]]:
        singles = (self.order[start : start + size] for start in range(0, len(self.order), size))
        for groups in (singles, self.knots):
            for group in groups:
                yield [Expiry(self.ids[n], self.throughs[n], self.rules[n]) for n in group]


def plan_expiry(
    policy: Policy,
    holds: Holds,
    newest_first: Iterable[Candidate],
    references: Iterable[tuple[str, str]],
    now: int,
) -> Plan:
    """`references` pairs each execution with each that it names as its parent or in its refs."""
    plan, sizes = Plan(), array("q")
    governing = cache(policy.governing)
    ranks: Counter[tuple[int, str | None, str]] = Counter()
    for each in newest_first:
        number = governing(each.workflow, each.kind, each.status)
        if each.ended_at is None or number is None:
            verdict = "running" if each.ended_at is None else "no_rule"
        else:
            rule, age, series = policy.rules[number], now - each.ended_at, (number, each.workflow, each.kind)
            ranks[series] += 1
            if not rule.is_past_maximum(age, ranks[series]):
                verdict = "not_due"
            elif rule.is_within_minimum(age, ranks[series]):
                verdict = "minimum"
            elif holds.on(each.execution_id, each.workflow):
                verdict = "held"
            elif not each.archived:
                verdict = "not_archived"
            else:
                verdict = "expire"
                plan.ids.append(each.execution_id)
                plan.throughs.append(each.last_sequence)
                plan.rules.append(number)
                sizes.append(each.archived_bytes)
        key = (NO_RULE if number is None else number, verdict)
        plan.counts[key] += 1
        plan.sizes[key] += each.archived_bytes
        plan.archived += each.archived_bytes > 0
    kept, targets = _kept_by_reference(plan.ids, references)
    for position in kept:
        for tally, amount in ((plan.counts, 1), (plan.sizes, sizes[position])):
            tally[plan.rules[position], "expire"] -= amount
            tally[plan.rules[position], "referenced"] += amount
    _order(plan, kept, targets)
    return plan


def still_expirable(
    batch: list[Expiry],
    current: Mapping[str, Candidate],
    holds: Holds,
    references: Iterable[tuple[str, str]],
    named_in_tail: Set[str],
) -> list[Expiry]:
    """Drop what has changed since the plan, and whatever anything that stays points to."""
    unchanged = [
        each
        for each in batch
        if (now := current.get(each.execution_id))
        and now.archived
        and now.ended_at is not None
        and now.last_sequence == each.through
        and each.execution_id not in named_in_tail
        and not holds.on(each.execution_id, now.workflow)
    ]
    kept, _ = _kept_by_reference([each.execution_id for each in unchanged], references)
    return [each for position, each in enumerate(unchanged) if position not in kept]


def _kept_by_reference(
    doomed: list[str], references: Iterable[tuple[str, str]]
) -> tuple[set[int], dict[int, list[int]]]:
    """Return the doomed that something kept leads to, and the references among the doomed."""
    position = {execution_id: n for n, execution_id in enumerate(doomed)}
    targets: defaultdict[int, list[int]] = defaultdict(list)
    kept: set[int] = set()
    for source, target in references:
        if target in position and source != target:
            if source in position:
                targets[position[source]].append(position[target])
            else:
                kept.add(position[target])
    waiting = list(kept)
    while waiting:
        for reached in targets.pop(waiting.pop(), ()):
            if reached not in kept:
                kept.add(reached)
                waiting.append(reached)
    return kept, targets


def _order(plan: Plan, kept: set[int], targets: dict[int, list[int]]) -> None:
    """Referrers go first, so that a pass that stops anywhere leaves no reference dangling."""
    pointers = array("i", bytes(4 * len(plan.ids)))
    for some in targets.values():
        for target in some:
            pointers[target] += 1
    plan.order.extend(n for n in reversed(range(len(plan.ids))) if not pointers[n] and n not in kept)
    for position in plan.order:  # It grows on the way.
        for target in targets.pop(position, ()):
            pointers[target] -= 1
            if not pointers[target] and target not in kept:
                plan.order.append(target)
    neighbours: defaultdict[int, list[int]] = defaultdict(list)
    for source, some in targets.items():
        for target in (target for target in some if target not in kept):
            neighbours[source].append(target)
            neighbours[target].append(source)
    while neighbours:
        knot, waiting = [], [next(iter(neighbours))]
        while waiting:
            if (position := waiting.pop()) in neighbours:
                knot.append(position)
                waiting += neighbours.pop(position)
        plan.knots.append(knot)
