"""A session on an event loop of its own, which any thread can call."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import TypeVar

from ebbtide_client.errors import Closed, UsageError
from ebbtide_client.session import Session

T = TypeVar("T")


class Background:
    """Runs a session in a thread of its own."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.pid = os.getpid()
        self._lock = threading.Lock()
        self._stopped = False
        self._stop = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        # A daemon loses nothing at exit: an append that has returned is durable.
        self._thread = threading.Thread(target=self._run, args=(started,), name="ebbtide", daemon=True)
        self._thread.start()
        self._loop = started.result()

    def call(self, start: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await start()

        if self.pid != os.getpid():
            raise UsageError("an iterator can't be carried across a fork")
        with self._lock:
            if self._stopped:
                raise Closed
            future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise Closed from None
        finally:
            future.cancel()  # After Ctrl-C, nothing should go on unseen.

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        while (item := self.call(lambda: anext(items, None))) is not None:
            yield item

    def stop(self) -> None:
        """Takes no lock and does not wait, since the garbage collector may call it from anywhere."""
        if self.pid == os.getpid() and not self._stopped:
            self._stopped = True
            self._loop.call_soon_threadsafe(self._stop.set)

    def close(self) -> None:
        with self._lock:
            self.stop()
        self._thread.join()

    def _run(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._stop.wait()
            await self.session.close()

        try:
            asyncio.run(serve())
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)
