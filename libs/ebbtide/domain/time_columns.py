"""Many times at once. Each function gives what `parse_time` or `format_time` would, in half the time."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import msgspec

from ebbtide.domain.times import from_datetime, parse_time

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_read = datetime.fromisoformat


def format_times(instants: Iterable[int | None]) -> list[str | None]:
    texts: list[str | None] = msgspec.to_builtins(
        [None if instant is None else _EPOCH + _MICROSECOND * instant for instant in instants]
    )
    return texts


def parse_times(texts: list[str | None]) -> list[int | None]:
    try:
        return [None if text is None else (_read(text) - _EPOCH) // _MICROSECOND for text in texts]
    except ValueError:  # A leap second.
        return [None if text is None else parse_time(text) for text in texts]


def earliest(texts: list[str]) -> int:
    try:
        return from_datetime(min(map(_read, texts)))
    except ValueError:  # A leap second.
        return min(map(parse_time, texts))
