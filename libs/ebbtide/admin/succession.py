"""Making a restored log the newest incarnation: the only one that may change the shared stores."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from ebbtide.bus.bus import Bus
from ebbtide.domain.errors import Halted
from ebbtide.domain.identity import Identity
from ebbtide.domain.positions import Position
from ebbtide.markers.notes import NoteDamaged
from ebbtide.markers.position import check_position, read_position, take_over
from ebbtide.stores.base import Reader, StoreError, Writer

log = logging.getLogger(__name__)


async def next_generation(stores: Sequence[Reader], held_by_nats: int) -> int:
    return 1 + max([held_by_nats, *[noted.generation for store in stores if (noted := await _noted(store))]])


async def stores_ahead(bus: Bus, stores: Sequence[Reader]) -> dict[str, int]:
    """Return when each store that disagrees with NATS was last changed, by its name."""
    times: dict[str, int] = {}
    for store in stores:
        try:
            await check_position(bus, store)
        except Halted:
            times |= {store.name: noted.fact_time} if (noted := await _noted(store)) else {}
    return times


async def take_over_all(stores: Sequence[Writer], identity: Identity, now: int) -> None:
    for store in stores:
        try:
            await take_over(store, identity, now)
        except StoreError as error:
            log.warning(
                "an older installation may go on changing %s until ours first does: %s", store.name, error
            )


async def _noted(store: Reader) -> Position | None:
    with suppress(NoteDamaged):
        return await read_position(store)
    return None
