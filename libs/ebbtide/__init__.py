"""Retention and archival for the event logs of workflow engines."""

import os
import sys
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

# The wheel carries the client in a folder of its own, so that it shares no file with `ebbtide-client`.
# ebbtide-bundled.pth does the same as this, but is read only at Python's start, and only in site-packages.
_BUNDLED = os.path.join(os.path.dirname(__file__), "_bundled")
if os.path.isdir(_BUNDLED) and _BUNDLED not in sys.path:
    sys.path.append(_BUNDLED)

import ebbtide_client  # noqa: E402

if ebbtide_client.__version__ != __version__:
    raise ImportError(
        f"ebbtide {__version__} can't work with ebbtide-client {ebbtide_client.__version__}: "
        "uninstall ebbtide-client, since ebbtide brings its own"
    )

if TYPE_CHECKING:
    from ebbtide_client import *
    from ebbtide_client import facts
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ebbtide' has no attribute {name!r}")
        return getattr(ebbtide_client, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
