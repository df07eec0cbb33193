"""Taking erased executions' lines out of quarantine."""

from ebbtide.archive.reading import read_manifest
from ebbtide.bus.bus import Bus
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.removals import ERASED
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.parts.quarantined import QuarantineIndex, ids_in_entry
from ebbtide.stores.base import Deleter, Reader
from ebbtide.views.database import Views
from ebbtide.views.governance import find_removals


async def cleanse_quarantine(
    bus: Bus, views: Views, hot: Deleter, archive: Reader, index: QuarantineIndex
) -> int:
    """Return how many lines went. The views nominate; the tombstone in the archive is the proof."""
    files = await index.ids_by_key()
    removals = await views.run(find_removals, set().union(*files.values()))
    erased = set()
    for execution_id in (key for key, removal in removals.items() if removal.cause == ERASED):
        manifest = await read_manifest(archive, execution_id)
        if manifest and manifest.removed_through == END_OF_LOG:
            erased.add(execution_id)
    gone = 0
    for key in (key for key, ids in files.items() if ids & erased):
        if (stored := await hot.get(key)) is None:
            continue
        entries = stored.data.splitlines(keepends=True)
        kept = [entry for entry in entries if not ids_in_entry(entry) & erased]
        data = b"".join(kept)
        if not kept:
            await hot.delete([key])
        elif not await hot.replace(key, data, stored.version):
            continue
        await bus.lifecycle.publish(
            pb.QuarantineCleansed(key=key, line_count=len(kept), size_bytes=len(data)), 0
        )
        gone += len(entries) - len(kept)
    return gone
