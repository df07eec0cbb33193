"""The one destructive request that `ebbtide check` makes: deleting a key that no object has.

A store can't be asked what it would permit. NATS can, so it gets no such request.
"""

import secrets

from ebbtide.stores.base import Writer
from ebbtide.stores.destructive import unlock


async def try_delete(store: Writer, prefix: str) -> None:
    """Raise StoreDenied if keys with this prefix may not be deleted. The caller can't choose the key."""
    await unlock(store).delete([f"{prefix}check-{secrets.token_hex(16)}"])
