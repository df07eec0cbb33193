"""Each running service says how it is doing, so that `ebbtide status` can."""

import contextlib
from collections.abc import Iterable
from typing import Any

import msgspec

from ebbtide.bus.bus import Bus
from ebbtide.bus.stream import read_present
from ebbtide.domain.clock import Clock
from ebbtide.domain.times import SECOND

INTERVAL_SECONDS = 15
_STALE_AFTER = (2 * INTERVAL_SECONDS + 5) * SECOND


class Heartbeat(msgspec.Struct):
    """What one running service last said of itself."""

    service: str
    instance: str
    version: str
    stopped: bool = False
    halted: dict[str, str] = {}
    report: dict[str, Any] = {}
    settings: dict[str, str] = {}
    activity: dict[str, Any] = {}
    seen_at: int = 0
    leases: tuple[int, ...] | None = None
    standby: bool = False

    def stale(self, now: int) -> bool:
        return self.stopped or now - self.seen_at > _STALE_AFTER


class Overheard:
    """The latest heartbeats as they were sent. NATS passes one on even when it fails to store it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.heartbeats: list[Heartbeat] = []

    async def hear(self, body: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            new = msgspec.json.decode(body, type=Heartbeat)
            new.seen_at = self._clock.now()
            self.heartbeats = [
                old
                for old in self.heartbeats
                if (old.service, old.instance) != (new.service, new.instance) and not old.stale(new.seen_at)
            ] + [new]


async def send_heartbeat(bus: Bus, heartbeat: Heartbeat) -> None:
    await bus.workers.append(
        bus.names.worker(heartbeat.service, heartbeat.instance), msgspec.json.encode(heartbeat)
    )


async def read_heartbeats(bus: Bus, now: int, overheard: Iterable[Heartbeat] = ()) -> list[Heartbeat]:
    """Return the live workers, and of a service that has none, the one that was seen last."""
    state = await bus.workers.state()
    latest: dict[str, Heartbeat] = {}
    # A heartbeat that is replaced while we read moves above `last`, so look a little further.
    async for message in read_present(bus.workers, state.first, state.last + 1000):
        with contextlib.suppress(msgspec.DecodeError):
            heartbeat = msgspec.json.decode(message.data, type=Heartbeat)
            heartbeat.seen_at = message.time
            latest[message.subject] = heartbeat
    for heartbeat in overheard:
        subject = bus.names.worker(heartbeat.service, heartbeat.instance)
        if subject not in latest or heartbeat.seen_at > latest[subject].seen_at:
            latest[subject] = heartbeat
    by_time = sorted(latest.values(), key=lambda heartbeat: heartbeat.seen_at)
    live = [heartbeat for heartbeat in by_time if not heartbeat.stale(now)]
    absent = {h.service: h for h in by_time if not any(other.service == h.service for other in live)}
    return [*absent.values(), *live]
