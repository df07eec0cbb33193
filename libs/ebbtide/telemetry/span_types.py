"""What a span is called in a header, and what it may carry."""

from collections.abc import Sequence

HEADER = "traceparent"
Attribute = str | int | Sequence[str]
