"""Doing one thing to many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def each_at_once(work: Callable[[T], Awaitable[object]], items: Sequence[T], most: int) -> None:
    """Items are begun in order. After a failure no more are, and it is raised once those in hand are done."""
    waiting = iter(items)
    failures: list[BaseException] = []

    async def worker() -> None:
        for item in waiting:
            try:
                await work(item)
            except BaseException as failure:
                failures.append(failure)
            if failures:
                return

    await asyncio.gather(*(worker() for _ in range(min(most, len(items)))))
    if failures:
        raise failures[0]
