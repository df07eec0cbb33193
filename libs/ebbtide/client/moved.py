"""Each module that has left this package can still be imported from it, and is then the very same module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_SAME = "asynchronous background batcher errors http lines options queries session shapes synchronous traces"
_ON_NATS = "bookmarks catalogue direct link subscription"
_HOMES = {
    **{name: name for name in _SAME.split()},
    **{name: f"bus.{name}" for name in _ON_NATS.split()},
    "blocking": "synchronous",
    "encoding": "lines",
}


class Moved(MetaPathFinder, Loader):
    """Finds `ebbtide.client.NAME` in `ebbtide_client`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        return ModuleSpec(name, self) if package == "ebbtide.client" and module in _HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        home = _HOMES[module.__name__.rpartition(".")[2]]
        sys.modules[module.__name__] = import_module(f"ebbtide_client.{home}")
