"""Letting in only as many requests as fit in memory: the others wait briefly, in turn, and then get 503."""

import asyncio
from collections import deque
from typing import Self

from ebbtide.web.app import Refused

PATIENCE_SECONDS = 5.0


def overloaded(what: str) -> Refused:
    return Refused(503, "overloaded", f"too many {what} are under way; nothing was done, so try again")


class Lane:
    """Room that is handed out strictly in order of arrival, so small shares can't starve a large one."""

    def __init__(self, what: str, room: int, most_waiting: int) -> None:
        self._what, self._most_waiting = what, most_waiting
        self._room = room
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self.taken = 0
        self.times_full = 0

    async def take(self, share: int) -> None:
        if not self._waiting and self.taken + share <= self._room:
            self.taken += share
            return
        self.times_full += 1
        if len(self._waiting) >= self._most_waiting:
            raise overloaded(self._what)
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((share, turn))
        try:
            await asyncio.wait([turn], timeout=PATIENCE_SECONDS)
            if not turn.done():
                raise overloaded(self._what)
        except BaseException:
            # A cancellation can come just after the turn did.
            if not turn.done():
                self._waiting.remove((share, turn))
            self.give_back(share if turn.done() else 0)
            raise

    def give_back(self, share: int) -> None:
        self.taken -= share
        while self._waiting and self.taken + self._waiting[0][0] <= self._room:
            share, turn = self._waiting.popleft()
            self.taken += share
            turn.set_result(None)


class Ticket:
    """What one request holds. It takes lanes in one fixed order, so no two requests wait for each other."""

    def __init__(self) -> None:
        self.shares: dict[Lane, int] = {}

    async def take(self, lane: Lane, share: int = 1) -> None:
        if lane not in self.shares:
            await lane.take(share)
            self.shares[lane] = share

    def give_back(self, lane: Lane) -> None:
        lane.give_back(self.shares.pop(lane, 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for lane, share in self.shares.items():
            lane.give_back(share)
