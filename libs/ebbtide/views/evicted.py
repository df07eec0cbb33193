"""A replica that holds the only copy of an evicted part may not leave the settings."""

from ebbtide.config.settings import Settings
from ebbtide.domain.errors import UsageError
from ebbtide.stores.domains import is_off_node
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.parts import evicted_parts


class ReplicaNeeded(UsageError):
    """A replica that holds a part's only copy is missing from the settings."""

    code = "replica_needed"


async def check_evicted(views: Views, settings: Settings) -> None:
    named = {url.name for url in settings.replica_urls}
    off_node = {url.name for url in settings.replica_urls if is_off_node(url)}
    for part in await views.run(evicted_parts):
        if part.evicted_to not in named and not part.copies & off_node:
            raise ReplicaNeeded(
                f"EBBTIDE_REPLICA_URLS must keep {part.evicted_to}: part {part.name} was evicted to it. "
                "To move, add another off-node replica, and let it fill first."
            )


async def refuse_lost_replica(views: Views, settings: Settings) -> None:
    """For a service's start, which views that are out of reach must not stop."""
    try:
        await check_evicted(views, settings)
    except ViewsUnavailable:
        return
