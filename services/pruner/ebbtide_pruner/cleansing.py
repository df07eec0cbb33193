"""Taking erased executions' lines out of quarantine."""

from ebbtide.archive.reading import read_manifest
from ebbtide.bus.bus import Bus
from ebbtide.domain.records import END_OF_LOG
from ebbtide.domain.removals import ERASED
from ebbtide.parts.quarantined import QuarantineIndex, ids_in_entry
from ebbtide.stores.base import Deleter, Reader
from ebbtide.views.database import Views
from ebbtide.views.governance import find_removals
from ebbtide_pruner.quarantine import remove_where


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
    holding = [key for key, ids in files.items() if ids & erased]
    return sum(
        [
            await remove_where(bus, hot, key, lambda entry: bool(ids_in_entry(entry) & erased))
            for key in holding
        ]
    )
