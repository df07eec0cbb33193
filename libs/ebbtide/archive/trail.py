"""What the audit trail says is held, and what it says was removed."""

import asyncio
from collections.abc import Sequence

from ebbtide.archive.audit import entry_keys, facts_of, read_entry, removal_lines
from ebbtide.domain.clock import Clock
from ebbtide.domain.policy import Hold, Holds
from ebbtide.domain.times import SECOND
from ebbtide.lifecycle.convert import hold_key, unpack_hold
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import Reader

_ENTRIES_AT_ONCE = 16
_LIST_ALL_EVERY = 60 * SECOND

HoldFact = pb.HoldPlaced | pb.HoldReleased


async def removals_in(store: Reader, key: str) -> dict[str, int]:
    """Return, for each execution that an entry removes, the sequence through which it does."""
    lines = removal_lines(await read_entry([store], key))
    return {line.execution_id: line.through for line in lines if line.cause}


class ArchivedHolds:
    """The holds in the archive's audit trail. An entry never changes, so each is read once."""

    def __init__(self, archive: Reader, replicas: Sequence[Reader], clock: Clock) -> None:
        self._stores = [archive, *replicas]
        self._clock = clock
        self._seen: set[str] = set()
        self._facts: dict[str, list[HoldFact]] = {}
        self._last_key = ""
        self._listed_all_at: int | None = None

    async def refresh(self) -> None:
        """Read the new entries. Raises ArchiveCorrupt for one with no good copy: it may be a hold."""
        now = self._clock.now()
        # An entry that was mended, or that another installation wrote, may sort before the newest.
        everything = self._listed_all_at is None or abs(now - self._listed_all_at) > _LIST_ALL_EVERY
        keys = [key async for key in entry_keys(self._stores[0], "" if everything else self._last_key)]
        new = [key for key in keys if key not in self._seen]
        for start in range(0, len(new), _ENTRIES_AT_ONCE):
            await asyncio.gather(*map(self._read, new[start : start + _ENTRIES_AT_ONCE]))
        self._last_key = keys[-1] if keys else self._last_key
        self._listed_all_at = now if everything else self._listed_all_at

    def standing(self, before: str | None = None) -> Holds:
        """Return the holds that stand after the last entry, or just before the one with this key."""
        holds: dict[tuple[str, str, str], Hold] = {}
        for key in sorted(key for key in self._facts if before is None or key < before):
            for fact in self._facts[key]:
                holds.pop(hold_key(fact), None)
                if isinstance(fact, pb.HoldPlaced):
                    holds[hold_key(fact)] = unpack_hold(fact)
        return Holds(holds.values())

    def against(self, key: str) -> Holds:
        """Return the holds that stood before an entry and still do. Only a race decides in spite of one."""
        now = {hold.key for hold in self.standing().all}
        return Holds(hold for hold in self.standing(before=key).all if hold.key in now)

    async def _read(self, key: str) -> None:
        facts = facts_of(await read_entry(self._stores, key), pb.HoldPlaced, pb.HoldReleased)
        if about_holds := [fact for fact in facts if isinstance(fact, HoldFact)]:
            self._facts[key] = about_holds
        self._seen.add(key)
