"""`ebbtide retry-failed`."""

import msgspec

from ebbtide.bus.commands import Json, arguments
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import stamp
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.runtime.context import Context
from ebbtide.views.database import Views
from ebbtide.views.executions import failed_ids, find_executions, stale_ids
from ebbtide.views.log import CatchUp

_IDS_IN_A_FACT = 500


class _Request(msgspec.Struct):
    """An operator's request to try failed executions again."""

    ids: list[str] = []
    all: bool = False
    stale_after_seconds: float | None = None


async def retry_failed(context: Context, views: Views, request: Json) -> Json:
    asked, now = arguments(request, _Request), context.clock.now()
    await CatchUp(views, context.bus).wait()
    known = await views.run(find_executions, [key for key in asked.ids if "\0" not in key])
    chosen = {key for key, info in known.items() if info.failures}
    not_failing = [key for key in asked.ids if key not in chosen]
    if asked.all:
        chosen.update(await views.run(failed_ids))
    if asked.stale_after_seconds is not None:
        chosen.update(await views.run(stale_ids, now - int(asked.stale_after_seconds * SECOND)))
    ids = sorted(chosen)
    for start in range(0, len(ids), _IDS_IN_A_FACT):
        fact = pb.ArchiveRequested(
            execution_ids=ids[start : start + _IDS_IN_A_FACT], cause="retry", requested_at=stamp(now)
        )
        await context.bus.lifecycle.publish(fact, 0)
    return {"retried": len(ids), "not_failing": not_failing}
