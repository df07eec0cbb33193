"""The projector folds facts into the views, in stream order."""

import asyncio
import logging

from ebbtide.bus.lifecycle import decode
from ebbtide.bus.stream import Message
from ebbtide.domain.errors import Halted
from ebbtide.log.rewind import check_message
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker
from ebbtide.views.database import Views
from ebbtide.views.log import ProgressInfo, stored_progress
from ebbtide.views.migrate import migrate
from ebbtide_projector import fold

log = logging.getLogger(__name__)

_BATCH_BYTES = 2 * 1024 * 1024


class Projector(Worker):
    wakes_on = ("lifecycle.>", "commits.>")
    interval_seconds = 2.0
    pause_seconds = 0.02

    def __init__(self, context: Context, views: Views) -> None:
        self._bus = context.bus
        self._views = views
        self._checked_epoch: int | None = None
        self._lag = context.metrics.gauge("projector_lag_facts", "Facts not yet applied.")

    async def run_pass(self) -> Pass:
        try:
            return await self._apply_next()
        except BaseException:
            self._checked_epoch = None
            raise

    async def _apply_next(self) -> Pass:
        stream = self._bus.lifecycle.stream
        last = (await stream.state()).last
        position = (await self._progress()).position
        self._lag.set(max(last - position, 0))
        if position >= last:
            return Pass()
        messages = _one_batch(await stream.fetch(position + 1, last), position + 1)
        if not messages:
            raise Halted(
                "stream_gap", f"the lifecycle stream lacks fact {position + 1}, which the views need"
            )
        batch = await asyncio.to_thread(lambda: [decode(message) for message in messages])
        await self._views.run(fold.apply, batch)
        self._lag.set(last - batch[-1].sequence)
        return Pass(again=batch[-1].sequence < last)

    async def _progress(self) -> ProgressInfo:
        stream, identity = self._bus.lifecycle.stream, self._bus.identity
        epoch = stream.epoch
        if self._checked_epoch != epoch:
            await self._views.run(migrate)
        progress = await self._views.look_up(stored_progress)
        if progress.log_id not in ("", identity.log_id):
            raise Halted("wrong_store", f"{self._views.name} holds the views of another log")
        if progress.incarnation != identity.incarnation:
            log.info("building the views from the start")
            await self._views.run(fold.reset, identity)
            progress = ProgressInfo()
        if self._checked_epoch != epoch:
            await check_message(stream, progress.position, progress.position_time)
            self._checked_epoch = epoch
        return progress


def _one_batch(messages: list[Message], first: int) -> list[Message]:
    """Stop at a gap, and at the size that keeps a transaction short."""
    batch: list[Message] = []
    size = 0
    for message in messages:
        if message.sequence != first + len(batch) or size > _BATCH_BYTES:
            break
        batch.append(message)
        size += len(message.data)
    return batch


async def build(context: Context) -> Projector:
    return Projector(context, context.views(writable=True))


SERVICE = Service("projector", port=8427, needs=("database_url",), build=build)
