"""Ridding the views' files and the snapshots of the rows that an erasure has deleted."""

import asyncio
import logging
from dataclasses import dataclass

from ebbtide.bus.cleansing import REQUESTS, Cleansed, answer, last_answer, last_request
from ebbtide.domain.backoff import backoff_seconds
from ebbtide.domain.errors import EbbtideError, Halted
from ebbtide.domain.times import SECOND
from ebbtide.runtime.context import Context
from ebbtide.runtime.service import Pass, Worker
from ebbtide.views.database import Views
from ebbtide.views.log import CatchUp, read_progress
from ebbtide.views.rewriting import mark_now, rewrite_files
from ebbtide_projector.snapshots import Snapshots

log = logging.getLogger(__name__)

_LONGEST_RETRY_SECONDS = 60
_BRIEF_SECONDS = 2
_REST_PER_SECOND_OF_WORK = 9


@dataclass(slots=True)
class _Cleansing:
    """One that is under way. A step that has succeeded is not done again for one that fails."""

    request: int
    position: int
    mark: str | None
    rewritten: bool = False
    failures: int = 0


class Cleanser(Worker):
    """Answers the expirer's requests. One cleansing serves every erasure before it."""

    wakes_on = (f"commits.{REQUESTS}.*",)
    interval_seconds = 15.0

    def __init__(
        self, context: Context, views: Views, name: str, writing: asyncio.Lock, snapshots: Snapshots | None
    ) -> None:
        self._context = context
        self._bus = context.bus
        self._views = views
        self._name = name
        self._writing = writing
        self._snapshots = snapshots
        self._said: Cleansed | None = None
        self._cleansing: _Cleansing | None = None
        self._resting = range(0)

    async def run_pass(self) -> Pass:
        if self._context.leases.standby:
            self._said = self._cleansing = None
            return Pass()
        request = await last_request(self._bus)
        if not request or request <= (said := await self._last_said()).position:
            return Pass()
        if (now := self._context.clock.now()) in self._resting:
            return Pass(wake_in_seconds=(self._resting.stop - now) / SECOND)
        if self._cleansing is None or self._cleansing.request < request:
            if not await CatchUp(self._views, self._bus).wait():
                return Pass(wake_in_seconds=1)
            progress = await self._views.run(read_progress, self._bus.identity)
            self._cleansing = _Cleansing(request, progress.position, await self._views.run(mark_now))
        cleansing = self._cleansing
        try:
            await self._cleanse(cleansing)
        except Halted:
            raise
        except EbbtideError as error:
            if (problem := str(error)) != said.problem:
                log.warning("erased labels stay in the views or their snapshots: %s", problem)
                await self._say(said.position, problem)
            cleansing.failures += 1
            return Pass(1, wake_in_seconds=backoff_seconds(cleansing.failures, _LONGEST_RETRY_SECONDS))
        await self._say(cleansing.position, "")
        return Pass()

    async def _cleanse(self, cleansing: _Cleansing) -> None:
        """Neither half waits for the other."""
        try:
            if not cleansing.rewritten:
                await self._rewrite(cleansing.mark)
                cleansing.rewritten = True
        finally:
            if self._snapshots:
                await self._snapshots.forget_before(cleansing.position)

    async def _rewrite(self, mark: str | None) -> None:
        now = asyncio.get_running_loop().time
        async with self._writing:
            began = now()
            try:
                await rewrite_files(self._views, mark)
            finally:
                # Large views stand still meanwhile, and a run of erasures must not keep them so.
                if (took := now() - began) > _BRIEF_SECONDS:
                    rest = int(took * _REST_PER_SECOND_OF_WORK * SECOND)
                    self._resting = range(ended := self._context.clock.now(), ended + rest)

    async def _last_said(self) -> Cleansed:
        """What a projector with other views has said is no word about these."""
        if self._said is None:
            last = await last_answer(self._bus)
            self._said = last if last.views == self._name else Cleansed()
        return self._said

    async def _say(self, position: int, problem: str) -> None:
        await answer(self._bus, said := Cleansed(self._name, position, problem))
        self._said = said
