"""Spans through the OpenTelemetry SDK. Only `tracing` imports this, and only when an endpoint is set."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ebbtide.domain.version import __version__
from ebbtide.telemetry.followers import Follower, as_header
from ebbtide.telemetry.span_types import HEADER, Attribute

# The SDK's default limit, beyond which it drops links.
_LINKS_IN_A_SPAN = 128
# They end at once, and the SDK drops spans when 2,048 are waiting.
_MOST_REPEATS = 1024
_W3C = TraceContextTextMapPropagator()
_part_being_made: ContextVar[str | None] = ContextVar("part_being_made", default=None)


class _Following(NamedTuple):
    """The current span's repeats in its followers' traces, and the header that hands those to its part."""

    repeats: list[trace.Span]
    header: dict[str, str]


_NOBODY = _Following([], {})
_following = ContextVar("following", default=_NOBODY)


class _Ids(RandomIdGenerator):
    """Chooses the ids of traces and spans."""

    def generate_trace_id(self) -> int:
        part = _part_being_made.get()
        return _ids_of(part)[0] if part else super().generate_trace_id()

    def generate_span_id(self) -> int:
        part = _part_being_made.get()
        return _ids_of(part)[1] if part else super().generate_span_id()


class Spans:
    """Records spans and exports them."""

    def __init__(self, service: str, log_name: str) -> None:
        ours = {"service.name": f"ebbtide-{service}", "service.version": __version__, "ebbtide.log": log_name}
        resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=_Ids(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("ebbtide", __version__)

    def close(self) -> None:
        self._provider.shutdown()

    @contextmanager
    def span(
        self,
        name: str,
        parent: str | None,
        links: Iterable[str | None],
        makes_part: str | None,
        followers: Collection[Follower],
        attributes: Mapping[str, Attribute],
    ) -> Iterator[None]:
        causes = (trace.get_current_span(_context(link)).get_span_context() for link in dict.fromkeys(links))
        linked = [trace.Link(cause) for cause in causes if cause.is_valid]
        token = _part_being_made.set(makes_part)
        try:
            span = self._tracer.start_span(
                name, _context(parent), attributes=attributes, links=linked[:_LINKS_IN_A_SPAN]
            )
        finally:
            _part_being_made.reset(token)
        if makes_part:
            span.set_attribute("part", makes_part)
        # The lists stay behind: an event's trace has no use for the other executions of its part.
        own = {key: value for key, value in attributes.items() if isinstance(value, str | int)}
        own |= {"part": makes_part} if makes_part else {}
        back = [trace.Link(span.get_span_context())]
        repeats = [
            self._tracer.start_span(name, _context(each), attributes=own, links=back)
            for each in islice(dict.fromkeys(follower.traceparent for follower in followers), _MOST_REPEATS)
        ]
        entered = _following.set(_Following(repeats, as_header(followers, makes_part) if makes_part else {}))
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            for start in range(_LINKS_IN_A_SPAN, len(linked), _LINKS_IN_A_SPAN):
                self._tracer.start_span("more links", links=linked[start : start + _LINKS_IN_A_SPAN]).end()
            try:
                yield
            except Exception as error:
                # Only its type: a message may quote an event, and no erasure reaches a collector.
                self.mark_failed(type(error).__name__)
                raise
            finally:
                _following.reset(entered)
                for repeat in repeats:
                    repeat.end()

    def describe(self, attributes: Mapping[str, Attribute]) -> None:
        trace.get_current_span().set_attributes(attributes)

    def mark_failed(self, code: str) -> None:
        for span in (trace.get_current_span(), *_following.get().repeats):
            span.set_status(trace.StatusCode.ERROR, code)

    def of_part(self, name: str) -> str:
        trace_id, span_id = _ids_of(name)
        # Samplers decide by the trace id, so this is what the part's maker decided.
        decision = self._provider.sampler.should_sample(Context(), trace_id, "seal").decision
        return f"00-{trace_id:032x}-{span_id:016x}-{decision is Decision.RECORD_AND_SAMPLE:02x}"

    def current(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get(HEADER)

    def headers(self) -> dict[str, str]:
        traceparent = self.current()
        return {HEADER: traceparent} | _following.get().header if traceparent else {}


def _context(traceparent: str | None) -> Context:
    return _W3C.extract({HEADER: traceparent or ""}, Context())


def _ids_of(part: str) -> tuple[int, int]:
    digest = hashlib.sha256(part.encode()).digest()
    return int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
