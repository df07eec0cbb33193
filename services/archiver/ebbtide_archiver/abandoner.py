"""Ending stuck executions with a recorded event."""

import logging
from functools import partial

import msgspec

from ebbtide.bus.appender import Appender
from ebbtide.bus.commands import Json, arguments
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.events import encode_event, parse_event, shard_of
from ebbtide.domain.summary import RUNNING
from ebbtide.domain.times import HOUR, SECOND, format_time
from ebbtide.history.reader import HistoryReader, Known
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass
from ebbtide.views.database import Views
from ebbtide.views.executions import longest_silent

log = logging.getLogger(__name__)

_PAGE = 500
_MESSAGE_BYTES = 64 * 1024


class NotRunning(EbbtideError):
    """The execution is not running, so it can't be abandoned."""

    code = "not_running"


class _Request(msgspec.Struct):
    """An operator's request to abandon an execution."""

    execution_id: str
    reason: str = ""
    by: str = ""


class Abandoner:
    """Ends stuck executions."""

    def __init__(self, context: Context, views: Views, reader: HistoryReader) -> None:
        bus = context.bus
        self._context = context
        self._views = views
        self._reader = reader
        self._appenders = [
            Appender(partial(tail.append, bus.names.events(n)), _MESSAGE_BYTES)
            for n, tail in enumerate(bus.tails)
        ]
        self._abandoned = context.metrics.counter(
            "abandoned_total", "Executions that were ended as abandoned."
        )

    async def on_command(self, request: Json) -> Json:
        asked = arguments(request, _Request)
        known = await self._reader.describe(asked.execution_id)
        if known.summary.status != RUNNING:
            raise NotRunning(f"execution {asked.execution_id!r} has ended already, as {known.summary.status}")
        await self._append({asked.execution_id: known}, asked.reason, asked.by)
        return {"execution_id": asked.execution_id}

    async def abandon_silent(self) -> Pass:
        hours = self._context.settings.abandon_after_hours
        if hours is None:
            return Pass()
        cutoff = self._context.clock.now() - int(hours * HOUR)
        after: tuple[int, str] | None = None
        while page := await self._views.run(longest_silent, after, _PAGE):
            silent = {}
            for execution_id in (execution_id for heard_at, execution_id in page if heard_at <= cutoff):
                # The views know only what is sealed: the tail may hold its end, or signs of life.
                known = await self._reader.describe(execution_id)
                if known.summary.status == RUNNING and known.summary.last_received_at <= cutoff:
                    silent[execution_id] = known
            await self._append(silent, f"silent for {hours:g} hours", "EBBTIDE_ABANDON_AFTER_HOURS")
            if upcoming := [heard_at for heard_at, _ in page if heard_at > cutoff]:
                return Pass(wake_in_seconds=max((upcoming[0] - cutoff) / SECOND, 0.5))
            after = page[-1]
        return Pass()

    async def _append(self, executions: dict[str, Known], reason: str, by: str) -> None:
        lines: dict[int, list[bytes]] = {}
        for execution_id, known in executions.items():
            silent_since = format_time(known.summary.last_received_at)
            event = {
                "execution_id": execution_id,
                "event_type": "ebbtide.abandoned",
                # Of two archivers that both decide so, the second writes a repeat.
                "event_id": f"ebbtide.abandoned:{silent_since}",
                "outcome": "abandoned",
                "body": {"reason": reason, "by": by, "silent_since": silent_since},
            }
            line = encode_event(parse_event(msgspec.json.encode(event)))
            lines.setdefault(shard_of(execution_id, len(self._appenders)), []).append(line)
        for shard, some in lines.items():
            await self._appenders[shard].append(some)
        for execution_id in executions:
            log.info("abandoned execution %r: %r", execution_id, reason)
        self._abandoned.inc(len(executions))
