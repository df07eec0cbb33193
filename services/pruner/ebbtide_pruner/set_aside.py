"""Giving up on a part that has no good copy anywhere."""

import logging

import msgspec

from ebbtide.bus.commands import Json, arguments
from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.history.agreement import Agreement
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.from_tail import rebuild_from_tail
from ebbtide.parts.shelf import PartUnavailable, Shelf
from ebbtide.stores.base import StoreError
from ebbtide.views.survey import Survey
from ebbtide_pruner.ledger import Ledger

log = logging.getLogger(__name__)


class NotLost(EbbtideError):
    """The part may not be set aside."""

    code = "not_lost"


class _Request(msgspec.Struct):
    """An operator's request to set a part aside."""

    part: str
    reason: str
    by: str = ""


async def set_aside(agreement: Agreement, shelf: Shelf, survey: Survey, request: Json) -> Json:
    asked, bus = arguments(request, _Request), agreement.bus
    if not asked.reason.strip():
        raise UsageError("--reason must say something")
    part = next((part for part in survey.parts if part.name == asked.part and part.live), None)
    if part is None:
        raise EbbtideError(f"there is no live part {asked.part}")
    await agreement.before_destroying(survey.progress, part.shard)
    try:
        await shelf.whole(part.ref)
    except PartUnavailable as error:
        if error.code == StoreError.code:
            raise NotLost(f"a store that may hold a good copy is out of reach: {error}") from None
    else:
        raise NotLost(f"part {part.name} has a good copy; `ebbtide verify --repair` mends any others")
    if await rebuild_from_tail(bus, part) is not None:
        raise NotLost(f"the tail still holds part {part.name}; `ebbtide verify --repair` makes it again")
    fact = pb.PartSetAside(part=part.name, reason=asked.reason, by=asked.by)
    # No part is gone for the floor's purposes: nothing here has passed the gate.
    await Ledger(bus, survey, part.shard).commit([fact], [])
    log.warning("%r set aside part %s: %r", asked.by, part.name, asked.reason)
    return {"part": part.name, "unarchived_records": part.unarchived_records}
