"""The caller's place in its own trace."""

import sys

HEADER = "traceparent"


def trace_headers() -> dict[str, str]:
    """Whoever has a span has imported OpenTelemetry, so nobody else pays for that import."""
    # None too while another thread is still importing it.
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_current_span is None:
        return {}
    span = get_current_span().get_span_context()
    if not span.is_valid:
        return {}
    return {HEADER: f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
