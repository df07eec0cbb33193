"""Running so many copies at a time, with no lull between one batch and the next."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable


class Crew:
    """Archives a bounded number of executions at once."""

    def __init__(self, size: int) -> None:
        self.in_hand: dict[str, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(size)
        self._outcomes: Counter[str] = Counter()
        self._failure: BaseException | None = None

    async def start(self, execution_id: str, work: Callable[[], Awaitable[str | None]]) -> None:
        """Wait for room, and begin. Raises whatever stopped earlier work, once the rest has ended."""

        async def run() -> None:
            try:
                if outcome := await work():
                    self._outcomes[outcome] += 1
            except BaseException as error:
                self._failure = self._failure or error
            finally:
                del self.in_hand[execution_id]
                self._room.release()

        await self._room.acquire()
        if self._failure:
            self._room.release()
            await self.finish()
        else:
            self.in_hand[execution_id] = asyncio.create_task(run())

    async def finish(self) -> None:
        if self.in_hand:
            await asyncio.wait(list(self.in_hand.values()))
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    async def abandon(self) -> None:
        """For the end of the process. A copy is safe to cut short at any await."""
        for task in self.in_hand.values():
            task.cancel()
        await asyncio.gather(*self.in_hand.values(), return_exceptions=True)

    def take_outcomes(self) -> Counter[str]:
        outcomes, self._outcomes = self._outcomes, Counter()
        return outcomes
