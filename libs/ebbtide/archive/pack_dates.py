"""Listing the executions that started on a date, in an archive that has packs."""

import heapq
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from ebbtide.archive.keys import date_reference_key
from ebbtide.archive.lookup import Answer
from ebbtide.archive.objects import DatePage
from ebbtide.archive.pack_survey import remains_in
from ebbtide.archive.packs.catalogue import UNREAD, Catalogue, PackGone
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.times import DAY, parse_time

LookUp = Callable[[Mapping[str, int]], Awaitable[dict[str, Answer]]]


async def add_packed(
    page: DatePage, catalogue: Catalogue, look_up: LookUp, date: str, after: str, limit: int
) -> DatePage:
    """Add to a page of date references. A pack of which nothing can be read counts as unrecognised."""
    midnight, order = parse_time(f"{date}T00:00:00Z"), partial(date_reference_key, date)
    ids, unrecognised, seen = page.execution_ids, page.unrecognised, set[str]()
    await catalogue.refresh()
    waiting = set(catalogue.started_on(date))
    while waiting:
        seen.add(name := waiting.pop())
        try:
            started = await _started_in(catalogue, name, midnight)
        except PackGone:
            await catalogue.refresh()  # For its successor.
            waiting = set(catalogue.started_on(date)) - seen
            unrecognised += name in catalogue.listed
        except UNREAD:
            unrecognised += 1
        else:
            ids = heapq.nsmallest(limit + 1, {*ids, *(k for k in started if order(k) > after)}, key=order)
    within = [key for key in ids[:limit] if page.next is None or order(key) <= page.next]
    last = order(within[-1]) if len(within) == limit < len(ids) else page.next
    listed = set(page.execution_ids)
    for key, answer in (await look_up(dict.fromkeys(set(within) - listed, 0))).items():
        if isinstance(answer, EbbtideError) or (answer and (answer.started_at or "")[:10] == date):
            listed.add(key)
    within = [key for key in within if key in listed]
    return DatePage(within, len(within) + unrecognised, unrecognised, last)


async def _started_in(catalogue: Catalogue, name: str, midnight: int) -> list[str]:
    try:
        return (await catalogue.index(name)).started_between(midnight, midnight + DAY)
    except UNREAD:
        left = await remains_in(catalogue, name)
        return [
            key
            for key, each in left.items()
            if each.summary and 0 <= each.summary.started_at - midnight < DAY
        ]
