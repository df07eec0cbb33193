"""What a service is, to the runtime that runs it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from ebbtide.domain.errors import EbbtideError, UsageError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from ebbtide.bus.commands import Handler
    from ebbtide.runtime.context import Context

ENTRY_POINTS = "ebbtide.services"


@dataclass(frozen=True, slots=True)
class Pass:
    """How a pass went, and when the next is wanted."""

    failed: int = 0
    again: bool = False
    wake_in_seconds: float | None = None

    def __or__(self, other: "Pass") -> "Pass":
        wakes = [each.wake_in_seconds for each in (self, other) if each.wake_in_seconds is not None]
        return Pass(self.failed + other.failed, self.again or other.again, min(wakes, default=None))


class Worker:
    """A service's logic. A pass reads what is true now, so a missed wake-up costs only time."""

    wakes_on: tuple[str, ...] = ()
    """Subjects below the log's name."""
    interval_seconds: float = 5.0
    pause_seconds: float = 0.0
    """The least time between passes that facts may ask for."""

    lease_count: int | None = None
    """How many leases its instances share: one a shard, or one in all. With 0 they only see each other."""
    lease_group: str = "all"
    """Only instances of one group share leases."""

    tells_status: bool = False
    """It reports on the others, so it listens to their heartbeats, and stays ready while NATS can't write."""

    chores: "Sequence[Worker]" = ()
    """Further work of the service, each on its own timer."""

    async def run_pass(self) -> Pass:
        return Pass()

    async def finish_in_hand(self) -> None:
        """Wait for any work that the last pass left running."""

    def commands(self) -> "dict[str, Handler]":
        return {}

    def report(self) -> dict[str, Any]:
        """Return what `ebbtide status` can learn only from this process."""
        return {}

    def not_ready(self) -> str | None:
        """Return why requests should not be sent here yet."""
        return None

    def http_app(self) -> "ASGIApp | None":
        return None


@dataclass(frozen=True, slots=True)
class Service:
    """A service's name, port and needs, and how its worker is built."""

    name: str
    port: int
    needs: tuple[str, ...]
    """The settings without which it can't start."""
    build: "Callable[[Context], Awaitable[Worker]]"
    has_api: bool = False
    """It serves more than health and metrics, so beyond loopback it needs tokens."""
    carries_events: bool = False
    """Every event passes through it, so it trades a little memory for speed."""


@cache
def find_service(name: str) -> Service:
    found = entry_points(group=ENTRY_POINTS)
    if name not in found.names:
        raise UsageError(f"there is no service {name!r}; the services are {', '.join(sorted(found.names))}")
    service: Service = found[name].load()
    return service


async def each_in_turn(steps: Iterable[Callable[[], Awaitable[Pass]]]) -> Pass:
    """Run every step, so that one that fails holds up no other; then raise the first failure."""
    total, errors = Pass(), []
    for step in steps:
        try:
            total |= await step()
        except EbbtideError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return total
