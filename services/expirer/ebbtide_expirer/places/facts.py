"""The lifecycle stream, whose facts have an execution's labels."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from ebbtide.bus.redactions import as_published, is_copy
from ebbtide.deletion.labels import Redaction
from ebbtide.domain.at_once import each_at_once
from ebbtide.domain.errors import EbbtideError, Halted
from ebbtide.domain.fact_labels import labelled_in
from ebbtide.domain.manifest import RemovalCause
from ebbtide.domain.removals import Removal
from ebbtide.history.agreement import Agreement
from ebbtide.views.database import Views
from ebbtide.views.erased import watched_erasures
from ebbtide.views.erasures import is_gathering
from ebbtide.views.log import read_progress
from ebbtide_expirer.places.base import Place, Remaining, in_stretches
from ebbtide_expirer.places.tail import Tail

_READ_AT_ONCE = 50_000
_REDACTED_AT_ONCE = 200
_CONCURRENCY = 8
_AWAITS_SEAL = "its labels are in the shard's last PartSealed, which can go only after another seal"


@dataclass(slots=True)
class _Search:
    """One reading of the stream, for all the erasures that were new when it began."""

    ids: set[str]
    through: int = 0


class FactsPlace(Place):
    """A long stream takes many passes, so that holds and other removals get their turns."""

    names = ("facts",)

    def __init__(self, views: Views, agreement: Agreement, tail: Tail) -> None:
        self._views = views
        self._agreement = agreement
        self._stream = agreement.bus.lifecycle.stream
        self._tail = tail
        self._current = _Search(set())
        """Those for which the stream was read to its end, and is now only followed."""
        self._behind: list[_Search] = []
        self._labelled: dict[int, set[str]] = {}
        """The messages that were found, with whose labels each has."""
        self._staying: dict[int, str] = {}
        self.redacted_at: dict[str, int] = {}
        """For each execution, the first sequence after the last redaction for it."""
        self.is_redacting = False
        """The last turn went well, and did not reach all that were found."""
        self.has_more = False

    async def remove(self, batch: list[Removal], found: Remaining) -> None:
        """It is all done in `look`: until the other places are free, they may yet bring new facts."""

    async def look(self, batch: list[Removal], found: Remaining) -> None:
        erased = [removal for removal in batch if removal.cause == RemovalCause.ERASED]
        if not erased:
            return
        if any(not r.completed_at and not self._is_sought(r.execution_id) for r in erased):
            await self._begin_search()
        await self._read_on()
        why = "some facts with its labels are yet to be redacted"
        try:
            await self._redact(_REDACTED_AT_ONCE + len(erased))
        except Halted:
            raise
        except EbbtideError as error:
            why = f"the facts with its labels can't be redacted: {error}"
            self._staying.clear()
        await self._read_on()
        self.has_more |= bool(self._behind)
        left = {
            key: self._staying.get(sequence, why)
            for sequence, ids in reversed(self._labelled.items())
            for key in ids
        }
        for removal in erased:
            key = removal.execution_id
            if any(key in search.ids for search in self._behind):
                found[key]["facts"] = "the lifecycle stream is being searched for its labels"
            elif key in left:
                found[key]["facts"] = left[key]
        # Not while the tail is being emptied: one more message there would keep its block.
        for shard in {r.shard for r in erased if found.get(r.execution_id, {}).get("facts") == _AWAITS_SEAL}:
            if not self.has_more and not any("tail" in found.get(r.execution_id, ()) for r in erased):
                await self._tail.ask_for_new_seal(shard)

    def _is_sought(self, execution_id: str) -> bool:
        return any(execution_id in search.ids for search in (self._current, *self._behind))

    async def _begin_search(self) -> None:
        """A completed erasure stays sought until its last recheck: an archiver may report on it late."""
        pending, completed = await self._views.run(watched_erasures)
        watched = pending | completed
        self._current.ids &= watched
        self.redacted_at = {key: at for key, at in self.redacted_at.items() if key in watched}
        if new := {key for key in pending if not self._is_sought(key)}:
            self._behind.append(_Search(new))

    async def _read_on(self) -> None:
        last = (await self._stream.state()).last
        while self._current.ids and self._current.through < last:
            await self._read(self._current, last)
        while self._behind:
            search = self._behind[0]
            await self._read(search, last)
            if search.through < last:
                return
            self._current = _Search(self._current.ids | self._behind.pop(0).ids, last)

    async def _read(self, search: _Search, last: int) -> None:
        count = 0
        while search.through < last and count < _READ_AT_ONCE:
            messages = await self._stream.fetch(search.through + 1, last)
            for message in messages:
                if ids := labelled_in(as_published(message).data) & search.ids:
                    self._labelled.setdefault(message.sequence, set()).update(ids)
            search.through = messages[-1].sequence if messages else last
            count += len(messages)

    async def _redact(self, most: int) -> None:
        """Each turn is followed by a look at the whole batch, so a larger batch gets a longer turn."""
        self.is_redacting = False
        # A seal has the labels of thousands, and is copied once if it waits for all their tombstones.
        if not self._labelled or await self._views.run(is_gathering, (await self._stream.state()).now):
            return
        # Those that had to stay come last, or enough of them would hold up all the rest.
        in_turn = sorted(self._labelled, key=lambda sequence: (sequence in self._staying, sequence))
        sequences = in_turn[:most]
        progress = await self._views.run(read_progress, self._agreement.bus.identity)
        nominated = set[str]().union(*(self._labelled[sequence] for sequence in sequences))
        redaction = await Redaction.begin(self._agreement, nominated, progress)
        for number, stretch in enumerate(in_stretches(sequences)):
            if number:
                await redaction.check_again(progress)
            await self._redact_stretch(redaction, stretch)
        self.is_redacting = len(self._labelled) > len(self._staying)
        self.has_more |= self.is_redacting

    async def _redact_stretch(self, redaction: Redaction, sequences: Sequence[int]) -> None:
        """After a failure, those that went are found to be gone in the next turn."""
        copies: set[int] = set()

        async def redact(sequence: int) -> None:
            self._staying.pop(sequence, None)
            message = await self._stream.get(sequence)
            if message and is_copy(message) and sequence not in copies:
                copies.add(sequence)
            elif message and not await redaction.redact(message):
                self._staying[sequence] = _why_it_stays(self._labelled[sequence], redaction.erased)

        await each_at_once(redact, sequences, _CONCURRENCY)
        # A crash may have left a fact beside its copy. Both are copied to one subject, so they take turns.
        for sequence in sorted(copies):
            await redact(sequence)
        after = (await self._stream.state()).last + 1
        for sequence in (each for each in sequences if each not in self._staying):
            self.redacted_at |= dict.fromkeys(self._labelled.pop(sequence), after)


def _why_it_stays(ids: Set[str], erased: Set[str]) -> str:
    return "its labels stay until the archive has its tombstone" if erased.isdisjoint(ids) else _AWAITS_SEAL
