"""Talking to a running system: the commands' blocking HTTP, and the earlier names of `ebbtide_client`."""

import sys

import ebbtide_client
from ebbtide.client.moved import Moved

sys.meta_path.append(Moved())


def __getattr__(name: str) -> object:
    if name not in ebbtide_client.__all__:
        raise AttributeError(f"module 'ebbtide.client' has no attribute {name!r}")
    return getattr(ebbtide_client, name)
