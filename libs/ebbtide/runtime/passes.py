"""The loop of a worker: a pass, then a wait for a fact or the timer."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from ebbtide.bus.pauses import Paused
from ebbtide.domain.backoff import backoff_seconds
from ebbtide.domain.errors import EbbtideError
from ebbtide.runtime.service import Pass, Worker

log = logging.getLogger(__name__)

_LONGEST_RETRY_SECONDS = 5.0


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class Passes:
    """Runs a worker's passes, one after another."""

    def __init__(
        self,
        worker: Worker,
        stopping: asyncio.Event,
        on_halted: Callable[[dict[str, str]], None],
        check_paused: Callable[[], Awaitable[None]],
    ) -> None:
        self._check_paused = check_paused
        self._worker = worker
        self._stopping = stopping
        self._on_halted = on_halted
        self._halted: dict[str, str] = {}
        self.woken = asyncio.Event()

    async def until_done(self) -> int:
        """Do the work now due, and return how much of it failed."""
        failed = 0
        while not self._stopping.is_set():
            await self._unless_paused()
            outcome = await self._worker.run_pass()
            failed += outcome.failed
            if not outcome.again:
                break
        return failed

    async def until_stopped(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            self.woken.clear()
            outcome = await self._attempt()
            failures = 0 if outcome else failures + 1
            if outcome is None and Paused.code in self._halted:
                await wait_for(self.woken, _LONGEST_RETRY_SECONDS)
            elif outcome is None:
                await wait_for(self._stopping, backoff_seconds(failures, _LONGEST_RETRY_SECONDS))
            elif outcome.again:
                await asyncio.sleep(0)
            else:
                wait = self._worker.interval_seconds
                wait = wait if outcome.wake_in_seconds is None else min(wait, outcome.wake_in_seconds)
                pause = min(self._worker.pause_seconds, self._worker.interval_seconds)
                await wait_for(self._stopping, pause)
                if not self._stopping.is_set():
                    await wait_for(self.woken, wait - pause)

    async def _attempt(self) -> Pass | None:
        try:
            await self._unless_paused()
            outcome = await self._worker.run_pass()
        except EbbtideError as error:
            self._show({error.code: str(error)})
        except Exception as error:
            if "other" not in self._halted:
                log.exception("the pass failed")
            self._show({"other": f"{type(error).__name__}; see the service's log"})
        else:
            self._show({})
            return outcome
        return None

    async def _unless_paused(self) -> None:
        """An operator takes "paused" to mean that nothing is being written."""
        try:
            await self._check_paused()
        except Paused:
            await self._worker.finish_in_hand()
            raise

    def _show(self, halted: dict[str, str]) -> None:
        if halted.keys() != self._halted.keys():
            for reason, detail in halted.items():
                log.log(
                    logging.INFO if reason == Paused.code else logging.ERROR,
                    "halted (%s): %s",
                    reason,
                    detail,
                )
            if not halted:
                log.info("working again")
        self._halted = halted
        self._on_halted(halted)
