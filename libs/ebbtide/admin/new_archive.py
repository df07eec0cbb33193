"""Taking a new or older archive into use."""

from contextlib import suppress

from ebbtide.archive.audit import entry_keys
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.bus.bus import Bus
from ebbtide.deletion.overwrites import put_audit_entry
from ebbtide.history.logged_trail import LoggedTrail
from ebbtide.stores.base import Writer
from ebbtide.views.database import Views
from ebbtide.views.trail import LoggedEntry

_PAGE = 1000


async def give_back_the_trail(bus: Bus, views: Views, archive: Writer) -> None:
    """Write the audit entries that it lacks. A clean-up and a restore learn of holds from these alone."""
    logged, there = LoggedTrail(bus, views), {key async for key in entry_keys(archive, "")}

    async def put(entries: dict[str, LoggedEntry]) -> None:
        for key in sorted(entries.keys() - there):
            with suppress(ArchiveCorrupt):  # An old expiry's text is gone. `verify` looks in the replicas.
                await put_audit_entry(archive, key, await logged.text_of(key, entries[key], [archive]))

    await put(await logged.beyond_the_views())
    after = ""
    while page := await logged.page(after, _PAGE):
        keys = sorted(page)[:_PAGE]
        await put({key: page[key] for key in keys})
        after = keys[-1]
