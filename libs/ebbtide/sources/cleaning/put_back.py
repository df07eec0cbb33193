"""An operator's request to write an archived run back into its database."""

from dataclasses import dataclass, field

from ebbtide.archive.clean_ups import write_entry
from ebbtide.archive.interface import Archive
from ebbtide.domain.manifest import Manifest
from ebbtide.domain.removals import Gone
from ebbtide.domain.times import DAY
from ebbtide.history.reader import NotFound
from ebbtide.markers.put_back import note_put_back
from ebbtide.stores.base import Writer

LOCK_TIMEOUT_SECONDS = 5
_STAYS = 7 * DAY


@dataclass
class Request:
    """Who asks, and what they are to be told."""

    source: str
    store: Writer
    by: str
    now: int
    notes: list[str] = field(default_factory=list)

    async def find(self, execution_id: str) -> tuple[Archive, Manifest]:
        archive = Archive(self.store).afresh()
        manifest = await archive.manifest_alone(execution_id, without_views=True)
        if manifest is None:
            raise NotFound(
                f"the archive has no execution {execution_id!r}; give the id that `ebbtide ls` shows"
            )
        if manifest.tombstone and not manifest.segments:
            raise Gone(execution_id, manifest.tombstone)
        return archive, manifest

    async def record(self, execution_id: str, database: str) -> None:
        """Before the commit, or a clean-up could take the run again at once."""
        await note_put_back(self.store, self.source, execution_id, self.now, self.now + _STAYS)
        line = {"action": "put_back", "execution_id": execution_id, "source": self.source, "by": self.by}
        await write_entry(self.store, self.now, [line | {"reason": f"written to {database}"}])
