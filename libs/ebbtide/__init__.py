"""Retention and archival for the event logs of workflow engines."""

from importlib import import_module
from typing import TYPE_CHECKING

from ebbtide.domain.version import __version__ as __version__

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
    "facts",
]

if TYPE_CHECKING:
    from ebbtide.client.asynchronous import AsyncClient
    from ebbtide.client.errors import FactsTrimmed, Gone, LogRestored, NotFound, Rejected, Unavailable
    from ebbtide.client.shapes import Event, Execution, Fact, Record
    from ebbtide.client.synchronous import Client
    from ebbtide.domain.errors import EbbtideError, UsageError
    from ebbtide.domain.events import InvalidEvent
    from ebbtide.lifecycle.v1 import facts_pb2 as facts
else:
    # Every command and service imports this package, and none should pay for the client.
    _HOMES = {
        "client.asynchronous": ("AsyncClient",),
        "client.synchronous": ("Client",),
        "client.errors": ("FactsTrimmed", "Gone", "LogRestored", "NotFound", "Rejected", "Unavailable"),
        "client.shapes": ("Event", "Execution", "Fact", "Record"),
        "domain.errors": ("EbbtideError", "UsageError"),
        "domain.events": ("InvalidEvent",),
    }

    def __getattr__(name: str) -> object:
        if name == "facts":
            return import_module("ebbtide.lifecycle.v1.facts_pb2")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"ebbtide.{home}"), name)
        raise AttributeError(f"module 'ebbtide' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
