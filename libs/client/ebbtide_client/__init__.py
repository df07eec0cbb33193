"""Append events to Ebbtide, read their histories, and follow what happens to them."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Without `facts`, which needs the extra.
__all__ = [
    "AsyncClient",
    "Client",
    "EbbtideError",
    "Event",
    "Execution",
    "Fact",
    "FactsTrimmed",
    "Gone",
    "InvalidEvent",
    "LogRestored",
    "NotFound",
    "Record",
    "Rejected",
    "Unavailable",
    "UsageError",
]

if TYPE_CHECKING:
    from ebbtide_client import facts as facts
    from ebbtide_client.asynchronous import AsyncClient
    from ebbtide_client.errors import (
        EbbtideError,
        FactsTrimmed,
        Gone,
        LogRestored,
        NotFound,
        Rejected,
        Unavailable,
        UsageError,
    )
    from ebbtide_client.rules.events import InvalidEvent
    from ebbtide_client.shapes import Event, Execution, Fact, Record
    from ebbtide_client.synchronous import Client
else:
    # Every service imports this package for its rules, and none should pay for an HTTP client.
    _HOMES = {
        "asynchronous": "AsyncClient",
        "synchronous": "Client",
        "errors": "EbbtideError FactsTrimmed Gone LogRestored NotFound Rejected Unavailable UsageError",
        "shapes": "Event Execution Fact Record",
        "rules.events": "InvalidEvent",
    }

    def __getattr__(name: str) -> object:
        if name == "facts":
            import_module("ebbtide_client.extra").require_extra("`facts`")
            return import_module("ebbtide_client.facts")
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"ebbtide_client.{home}"), name)
        raise AttributeError(f"module 'ebbtide_client' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
