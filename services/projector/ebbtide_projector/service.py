"""The projector folds facts into the views, in stream order."""

import asyncio
import hashlib
import logging
from contextlib import AbstractContextManager, nullcontext

from ebbtide.bus.commands import Handler, Json, paged
from ebbtide.bus.lifecycle import decode
from ebbtide.bus.redactions import Facts
from ebbtide.bus.stream import Message, StreamState
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.findings import Check, Page
from ebbtide.markers.marker import refuse_unsafe_store
from ebbtide.markers.rewind import check_message
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Service, Worker
from ebbtide.telemetry import tracing
from ebbtide.telemetry.followers import in_fact
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.log import ProgressInfo, stored_progress
from ebbtide.views.migrate import migrate
from ebbtide.views.reset import reset
from ebbtide_projector import ends, erasures, fold, unpacked
from ebbtide_projector.cleanser import Cleanser
from ebbtide_projector.snapshots import Snapshots

log = logging.getLogger(__name__)

_BATCH_BYTES = 2 * 1024 * 1024


class SnapshotKeeper(Worker):
    """Takes snapshots regularly.

    On a timer of its own, so that a slow or failing snapshot never holds up the views.
    """

    def __init__(self, context: Context, snapshots: Snapshots) -> None:
        self.interval_seconds = context.settings.snapshot_interval_secs
        self._leases = context.leases
        self._snapshots = snapshots

    async def run_pass(self) -> Pass:
        if self._leases.standby:
            return Pass()
        try:
            return Pass(wake_in_seconds=await self._snapshots.maintain())
        except ViewsUnavailable:
            return Pass(wake_in_seconds=5)  # They are being built, or the projector itself says why not.


class Projector(Worker):
    """The projector service."""

    wakes_on = ("lifecycle.>", "commits.>")
    interval_seconds = 2.0
    pause_seconds = 0.02
    lease_count = 1

    def __init__(self, context: Context, views: Views, snapshots: Snapshots | None) -> None:
        # A projector with views of its own waits for nobody.
        self.lease_group = hashlib.sha256(views.place.encode()).hexdigest()[:12]
        self._context = context
        self._bus = context.bus
        self._stream = context.bus.lifecycle.stream
        self._facts = Facts(self._stream, context.bus.names)
        self._views = views
        self._snapshots = snapshots
        self._lock = asyncio.Lock()
        self._checked_epoch: int | None = None
        self._lag = context.metrics.gauge("projector_lag_facts", "Facts not yet applied.")
        cleanser = Cleanser(context, views, self.lease_group, self._lock, snapshots)
        self.chores = [SnapshotKeeper(context, snapshots), cleanser] if snapshots else [cleanser]

    def commands(self) -> dict[str, Handler]:
        return {
            "rebuild-views": self.rebuild,
            "advance-views": self.advance,
            "verify-snapshots": paged(self._verify),
        }

    async def run_pass(self) -> Pass:
        if self._context.leases.standby:
            self._lag.set(0)
            return Pass()
        return await self._step()

    async def _step(self) -> Pass:
        async with self._lock:
            try:
                return await self._apply_next()
            except BaseException:
                self._checked_epoch = None
                raise

    async def rebuild(self, request: Json) -> Json:
        async with self._lock:
            state = await self._stream.state()
            # Views of another log, or ones that show a rewind, are not ours to empty.
            self._checked_epoch = None
            await self._progress(state)
            if not await self._facts.were_trimmed(state):
                await self._views.run(reset, self._bus.identity, state.last)
            else:
                await self._reload(1, state)
        return await self.advance(request)

    async def advance(self, request: Json) -> Json:
        await self._step()
        progress = await self._views.run(stored_progress)
        return {"position": progress.position, "target": max(progress.catch_up_to, progress.position)}

    async def _verify(self, check: Check) -> Page:
        return await self._snapshots.verify(check) if self._snapshots else Page()

    async def _apply_next(self) -> Pass:
        state = await self._stream.state()
        progress = await self._progress(state)
        position = progress.position
        self._lag.set(max(state.last - position, 0))
        if position >= state.last:
            return Pass()
        messages = _one_batch(await self._facts.fetch(position + 1, state.last), position + 1)
        if not messages:
            await self._reload(position + 1, state)
            return Pass(again=True)
        batch = await asyncio.to_thread(lambda: [decode(message) for message in messages])
        with self._context.stage("apply", len(batch)), _span(messages, progress.catch_up_to):
            await self._views.run(fold.apply, batch, self._bus.identity.shard_count)
        self._lag.set(state.last - batch[-1].sequence)
        return Pass(again=batch[-1].sequence < state.last)

    async def _reload(self, missing: int, state: StreamState) -> None:
        if self._snapshots is None:
            raise Halted(
                HaltReason.STREAM_GAP, "the lifecycle stream was trimmed, and EBBTIDE_SNAPSHOT_URL is not set"
            )
        await self._snapshots.reload(missing, state.last)
        self._checked_epoch = None  # The snapshot may be from beyond a rewind.

    async def _progress(self, state: StreamState) -> ProgressInfo:
        identity, epoch = self._bus.identity, self._stream.epoch
        if state.metadata.get("incarnation") != identity.incarnation:
            raise Halted(HaltReason.REWIND, "the log is being restored; this service must start again")
        if self._checked_epoch != epoch:
            await self._views.run(migrate)
        progress = await self._views.look_up(stored_progress)
        if progress.log_id not in ("", identity.log_id):
            raise Halted(HaltReason.WRONG_STORE, f"{self._views.name} holds the views of another log")
        if progress.incarnation != identity.incarnation:
            log.info("building the views from the start")
            progress = ProgressInfo(catch_up_to=(await self._stream.state()).last)
            await self._views.run(reset, identity, progress.catch_up_to)
        if progress.unpacked_objects is None:
            await self._views.run(unpacked.count_all)
        if not progress.ends_stated:
            await self._views.run(ends.state_all)
        if not progress.erasures_adopted:
            await self._views.run(erasures.adopt_all)
        if self._checked_epoch != epoch:
            await check_message(self._stream, progress.position, progress.position_time)
            self._checked_epoch = epoch
        return progress


def _span(messages: list[Message], replayed_through: int) -> AbstractContextManager[None]:
    """Only for new facts that came from a span: a rebuild would add to traces that ended long ago."""
    headers = [
        each.headers
        for each in messages
        if each.sequence > replayed_through and tracing.HEADER in each.headers
    ]
    if not headers:
        return nullcontext()
    first, *others = dict.fromkeys(each[tracing.HEADER] for each in headers)
    followers = [follower for each in headers for follower in in_fact(each)]
    return tracing.span("apply", parent=first, links=others, followers=followers, facts=len(messages))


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
    views, snapshots = context.views(writable=True), None
    if context.settings.snapshot_url:
        store = await context.writer(context.settings.snapshot_url)
        await refuse_unsafe_store(store, "snapshots", context.bus.identity)
        snapshots = Snapshots(context, views, store)
    return Projector(context, views, snapshots)


SERVICE = Service("projector", port=8427, needs=("database_url",), build=build)
