"""Telling a new replica from the empty mount point of one that the log knows."""

from contextlib import suppress

from ebbtide.bus.lifecycle import decode_fact
from ebbtide.bus.names import Names
from ebbtide.bus.stream import NoStream, Stream
from ebbtide.config.urls import StoreUrl
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.markers.marker import Unmarked


async def refuse_unmounted_replica(lifecycle: Stream, names: Names, url: StoreUrl) -> None:
    """A bucket that has lost its marker was wiped, but a directory may only be unmounted."""
    message = None
    with suppress(NoStream):
        message = await lifecycle.last_on(names.fact("ReplicasChanged", 0)) if url.scheme == "file" else None
    fact = decode_fact(message) if message else None
    if isinstance(fact, pb.ReplicasChanged) and any(r.name == url.name and r.store_id for r in fact.replicas):
        raise Unmarked(
            f"the replica {url.name} has lost its marker, so it will not be used: is it mounted? "
            "If it is lost for good, `ebbtide init --new-replica` starts another there."
        )
