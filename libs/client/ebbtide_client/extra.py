"""Saying what to install, before an import fails on a name that the caller has never heard of."""

from importlib.util import find_spec

from ebbtide_client.errors import UsageError

# A parent comes before its child, which can't be looked for without it.
_MODULES = ("nats", "nkeys", "google", "google.protobuf")


class ExtraMissing(UsageError, ImportError):
    """The extra `subscribe` is not installed."""


def require_extra(what: str) -> None:
    if not all(map(find_spec, _MODULES)):
        raise ExtraMissing(
            f"{what} needs NATS and Protobuf: install ebbtide-client with its extra `subscribe`"
        )
