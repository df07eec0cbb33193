"""The traces that follow an event through every step, though each step works on many events at once.

They travel in one header: from the tail's message to the fact that makes a part, and on to its successor's.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from ebbtide.telemetry.span_types import HEADER

FOLLOWERS_HEADER = "Ebbtide-Traces"
MOST = 256
"""In a message or a part. Each takes 65 bytes of the header, and a span at every step."""

# Whoever publishes to NATS can write these headers. The last digit is odd if the trace is sampled.
_SAMPLED = r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f][13579bdf]"
_ENTRY = re.compile(rf"({_SAMPLED})@([0-9a-f]{{1,8}})")


class Follower(NamedTuple):
    """A trace, and the event that it follows."""

    traceparent: str
    mark: int
    """In the tail, the event's line. In a part, the `mark_of` its execution, whose id may be too long."""


def mark_of(execution_id: str) -> int:
    return zlib.crc32(execution_id.encode())


def is_sampled(traceparent: str) -> bool:
    return re.fullmatch(_SAMPLED, traceparent) is not None


def as_header(followers: Iterable[Follower], part: str = "") -> dict[str, str]:
    entries = [f"{traceparent}@{mark:x}" for traceparent, mark in islice(dict.fromkeys(followers), MOST)]
    return {FOLLOWERS_HEADER: " ".join(filter(None, [part, *entries]))} if entries else {}


def in_fact(headers: Mapping[str, str], part: str | None = None) -> list[Follower]:
    """With a `part`, none unless the fact is the one that made it."""
    text = headers.get(FOLLOWERS_HEADER, "")
    if part is not None and not text.startswith(f"{part} "):
        return []
    return [Follower(found[1], int(found[2], 16)) for found in islice(_ENTRY.finditer(text), MOST)]


def in_tail_message(headers: Mapping[str, str]) -> list[Follower]:
    """A producer's plain `traceparent` follows the first line."""
    traceparent = headers.get(HEADER, "")
    return in_fact(headers) or ([Follower(traceparent, 0)] if is_sampled(traceparent) else [])


def of_executions(followers: Collection[Follower], execution_ids: Iterable[str]) -> list[Follower]:
    marks = set(map(mark_of, execution_ids)) if followers else set()
    return [follower for follower in followers if follower.mark in marks]
