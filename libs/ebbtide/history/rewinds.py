"""Keeping reads from a NATS that came back empty or older, whose histories would look whole."""

from contextlib import suppress

from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import GOVERNANCE
from ebbtide.markers.notes import NoteDamaged
from ebbtide.markers.rewind import check_message, check_not_rewound
from ebbtide.stores.base import Reader, StoreError
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.log import read_progress


class RewindCheck:
    """Compares NATS with the views and the hot store, once for each connection to it."""

    def __init__(self, bus: Bus, views: Views, hot: Reader) -> None:
        self._bus = bus
        self._views = views
        self._hot = hot
        self._passed: int | None = None
        self._decided: tuple[int, int] | None = None
        """A connection, and the last decision when it was first checked."""

    async def check(self) -> None:
        """Raises Halted if either has seen more than NATS holds, and ViewsUnavailable for old views."""
        stream = self._bus.lifecycle.stream
        if (epoch := stream.epoch) == self._passed:
            return
        # Asked once, or a long run of decisions would keep the views behind.
        if self._decided is None or self._decided[0] != epoch:
            self._decided = epoch, await self._bus.lifecycle.last_commit(GOVERNANCE, 0)
        progress = await self._views.look_up(read_progress, self._bus.identity)
        if progress.position < self._decided[1]:
            # Views that were put back from a backup would serve what was erased since.
            raise ViewsUnavailable("the views lack a hold or a removal; the projector brings it")
        await check_message(stream, progress.position, progress.position_time)
        # Replicas serve reads while the hot store is down. It is asked again at each, until it answers.
        with suppress(StoreError, NoteDamaged):
            for shard in range(len(self._bus.tails)):
                await check_not_rewound(self._bus, self._hot, shard)
            self._passed = epoch
