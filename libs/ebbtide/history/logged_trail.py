"""The audit trail as the log knows it, from which an archive that has lost entries is mended."""

from collections.abc import Sequence
from math import inf

from google.protobuf.message import Message as Fact

from ebbtide.archive.audit import encode_entry, entry_key, is_sound, read_entry, time_of
from ebbtide.bus.bus import Bus
from ebbtide.bus.lifecycle import GOVERNANCE, Recorded, decisions_in, decode
from ebbtide.lifecycle.convert import hold_placed
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide.stores.base import Reader
from ebbtide.views import trail
from ebbtide.views.database import Views
from ebbtide.views.governance import read_holds
from ebbtide.views.log import stored_progress
from ebbtide.views.trail import LoggedEntry


class LoggedTrail:
    """Lists the audit entries that the views and the commits name, and gives their text."""

    def __init__(self, bus: Bus, views: Views) -> None:
        self._bus = bus
        self._views = views
        self._unlisted: dict[str, LoggedEntry] | None = None

    async def page(self, after: str, limit: int) -> dict[str, LoggedEntry]:
        """Return at least the next `limit` entries that the views know of."""
        if self._unlisted is None:
            self._unlisted = await self._find_unlisted()
        unlisted = {key: entry for key, entry in self._unlisted.items() if key > after}
        return unlisted | await self._views.run(trail.logged_entries, after, limit)

    async def beyond_the_views(self) -> dict[str, LoggedEntry]:
        """Return the entries of the commits that the projector has yet to apply."""
        applied = (await self._views.run(stored_progress)).last_decision
        commits = await self._commits_back(await self._bus.lifecycle.last_commit(GOVERNANCE, 0), applied)
        return {key: LoggedEntry(sequence) for key, sequence in commits.items()}

    async def text_of(self, key: str, logged: LoggedEntry, stores: Sequence[Reader]) -> bytes:
        """Return an entry from the log, or else from a store. Only bytes that match its key will do."""
        text = (logged.text or "").encode()
        if not text and logged.sequence and (commit := await self._commit_at(logged.sequence)):
            text = encode_entry(decisions_in(commit))
        return text if is_sound(key, text) else await read_entry(stores, key)

    async def _find_unlisted(self) -> dict[str, LoggedEntry]:
        """Views from release 0.1.0 have no list of its entries, but its removals, holds and commits tell."""
        found = dict.fromkeys(await self._views.run(trail.unlisted_removal_keys), LoggedEntry())
        listed_from = min(map(time_of, await self._views.run(trail.logged_entries, "", 1)), default=inf)
        for hold in (await self._views.run(read_holds)).all:
            # The views spell a NUL as backslash and zero, so a text with those may not be the entry's own.
            if hold.placed_at < listed_from and "\\0" not in hold.reason + hold.by:
                facts: list[Fact] = [hold_placed(hold)]
                found[entry_key(facts, hold.placed_at)] = LoggedEntry(text=encode_entry(facts).decode())
        commits = await self._commits_back(await self._views.run(trail.first_listed_commit), 0)
        for key, sequence in commits.items():
            found[key] = found.get(key, LoggedEntry())._replace(sequence=sequence)
        return found

    async def _commits_back(self, sequence: int, above: int) -> dict[str, int]:
        """Return the sequence of each by its entry's key, as far back as the stream has them."""
        found = {}
        while sequence > above and (at := await self._commit_at(sequence)) and isinstance(at.fact, pb.Commit):
            if at.fact.audit_key:
                found[at.fact.audit_key] = sequence
            sequence = at.fact.follows
        return found

    async def _commit_at(self, sequence: int) -> Recorded | None:
        message = await self._bus.lifecycle.stream.get(sequence)
        return decode(message) if message else None
