"""Spans, which cost nothing, not even an import, unless an OTLP endpoint is set.

A span is named to others by its W3C `traceparent`. Hours and restarts lie between a part's seal and its
pruning, so a part's is derived from its name, and nothing has to be stored for it.
"""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from ebbtide.telemetry.followers import Follower
from ebbtide.telemetry.span_types import HEADER as HEADER
from ebbtide.telemetry.span_types import Attribute

if TYPE_CHECKING:
    from ebbtide.telemetry.otlp import Spans

log = logging.getLogger(__name__)

_spans: "Spans | None" = None


@contextmanager
def exporting(service: str, log_name: str) -> Iterator[None]:
    """Export this process's spans as the OTEL_* variables say, and send the last of them on leaving."""
    global _spans
    if not _is_wanted():
        yield
        return
    from ebbtide.telemetry.otlp import Spans

    _spans = spans = Spans(service, log_name)
    try:
        yield
    finally:
        _spans = None
        spans.close()


def is_on() -> bool:
    return _spans is not None


def span(
    name: str,
    *,
    parent: str | None = None,
    links: Iterable[str | None] = (),
    makes_part: str | None = None,
    followers: Collection[Follower] = (),
    **attributes: Attribute,
) -> AbstractContextManager[None]:
    """Without a valid `parent`, begin a trace. With `makes_part`, be the span that `of_part` names.

    The span is repeated in the trace of each of the `followers`, and a part that it makes takes them along.
    """
    return _spans.span(name, parent, links, makes_part, followers, attributes) if _spans else nullcontext()


def part_span(
    name: str, part: str, *, followers: Collection[Follower] = (), **attributes: Attribute
) -> AbstractContextManager[None]:
    """A later step in the life of a part, in that part's trace."""
    if not _spans:
        return nullcontext()
    return _spans.span(name, of_part(part), (), None, followers, {"part": part, **attributes})


def describe(attributes: Mapping[str, Attribute]) -> None:
    """Add to the current span what was not known at its start."""
    if _spans:
        _spans.describe(attributes)


def mark_failed(code: str) -> None:
    """For a failure that is handled inside the current span."""
    if _spans:
        _spans.mark_failed(code)


def of_part(name: str) -> str | None:
    return _spans.of_part(name) if _spans else None


def current() -> str | None:
    return _spans.current() if _spans else None


def headers() -> dict[str, str]:
    return _spans.headers() if _spans else {}


def _is_wanted() -> bool:
    if not _otlp("ENDPOINT") or _variable("SDK_DISABLED") == "true" or _variable("TRACES_EXPORTER") == "none":
        return False
    if (protocol := _otlp("PROTOCOL")) not in ("", "http/protobuf"):
        log.warning("traces are off: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, not %r", protocol)
        return False
    return True


def _otlp(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
