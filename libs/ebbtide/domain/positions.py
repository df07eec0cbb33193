"""Whether a store and the log tell of the same past, after a backup was put back or a second node began."""

from dataclasses import dataclass

from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.identity import Identity
from ebbtide.domain.times import SECOND, format_time

CLOCK_TOLERANCE = 15 * 60 * SECOND


@dataclass(frozen=True, slots=True)
class Position:
    """Where a log stood when it last changed a store: its newest fact, and when NATS received that."""

    incarnation: str
    generation: int
    fact: int = 0
    fact_time: int = 0


def judge_store(name: str, noted: Position | None, ours: Identity, fact_is_ours: bool) -> Halted | None:
    """Return why this log may not change the store. `fact_is_ours`: NATS once held the noted fact."""
    if noted is None:
        return None
    if noted.incarnation != ours.incarnation:
        if noted.generation < ours.generation:
            return None
        return Halted(
            HaltReason.SUPERSEDED,
            f"a later restore of this log has taken over {name}, so this installation changes nothing there. "
            "To take it back, stop both installations and run `ebbtide restore` for this one.",
        )
    if fact_is_ours:
        return None
    return Halted(
        HaltReason.STORE_AHEAD,
        f"{name} was changed at {format_time(noted.fact_time)}, after a fact that NATS does not have: "
        "was this node's data put back from a backup? Stop the services and run `ebbtide restore`.",
    )


def judge_archive(name: str, noted: Position | None, ours: Identity, expected_fact: int) -> Halted | None:
    """Return why the archive can't be the one that the log last wrote to, at `expected_fact`."""
    reached = noted.fact if noted and noted.incarnation == ours.incarnation else 0
    if reached >= expected_fact:
        return None
    return Halted(
        HaltReason.ARCHIVE_BEHIND,
        f"the archive {name} lacks what the log says was archived: is EBBTIDE_ARCHIVE_URL right, or was the "
        "archive put back from a backup? If the rest is lost for good, run `ebbtide init --new-archive` "
        "and then `ebbtide verify --repair`.",
    )


def judge_clock(now: int, witnesses: dict[str, int]) -> Halted | None:
    """Return why no age may be measured by this clock. One that is slow only keeps data for longer."""
    for name, time in witnesses.items():
        if now - time > CLOCK_TOLERANCE:
            return Halted(
                HaltReason.CLOCK_SKEW,
                f"this machine's clock says {format_time(now)}, but {name} says {format_time(time)}. "
                "Nothing expires until they agree: set the clock that is wrong.",
            )
    return None
