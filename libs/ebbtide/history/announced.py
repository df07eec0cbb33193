"""The parts that the log has announced for some executions, whether or not the hot store has their files."""

from collections.abc import Callable, Set

from ebbtide.bus.bus import Bus
from ebbtide.history.tail import Outdated
from ebbtide.views.database import Views
from ebbtide.views.log import CatchUp
from ebbtide.views.parts import Announced, announced_for


class AnnouncedParts:
    """Views that lag may know nothing of a part, so they must have reached the newest fact."""

    def __init__(self, bus: Bus, open_views: Callable[[], Views]) -> None:
        self._bus = bus
        self._open_views = open_views
        self._views: Views | None = None

    async def holding(self, ids: Set[str]) -> Announced:
        self._views = self._views or self._open_views()
        if not await CatchUp(self._views, self._bus).wait():
            raise Outdated("the views are behind the facts; is the projector running?")
        return await self._views.run(announced_for, ids)
