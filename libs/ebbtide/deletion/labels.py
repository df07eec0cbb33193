"""Erasing the facts that have an erased execution's labels, each for a copy without them."""

from collections.abc import Set
from dataclasses import dataclass

from ebbtide.bus.destructive import unlock
from ebbtide.bus.redactions import REDACTED, as_published, encode_copy, is_copy
from ebbtide.bus.stream import BusError, Message
from ebbtide.deletion.tombstones import erased_among
from ebbtide.domain.fact_labels import labelled_in, without_labels
from ebbtide.history.agreement import Agreement
from ebbtide.views.log import ProgressInfo


@dataclass(frozen=True, slots=True)
class Redaction:
    """One batch of redactions. Make it with `begin`, and use it at once."""

    agreement: Agreement
    erased: Set[str]
    """Those of the nominated that have an erasure's tombstone in the archive."""

    @classmethod
    async def begin(cls, agreement: Agreement, nominated: Set[str], progress: ProgressInfo) -> "Redaction":
        await agreement.before_destroying(progress)
        return cls(agreement, await erased_among(agreement, nominated))

    async def check_again(self, progress: ProgressInfo) -> None:
        """Between the stretches of a long batch. An erasure's tombstone is for ever, if its archive is."""
        await self.agreement.before_destroying(progress)
        await self.agreement.check_archive()

    async def redact(self, message: Message) -> bool:
        """Return False if it has no such labels, or must stay for now."""
        bus, fact = self.agreement.bus, as_published(message)
        if self.erased.isdisjoint(labelled_in(fact.data)) or await self._is_a_fence(message):
            return False
        await self._put_copy(fact.sequence, encode_copy(fact, without_labels(fact.data, self.erased)))
        if is_copy(message):
            await self._put_copy(message.sequence, b"")
        await unlock(bus.lifecycle.stream).erase(message.sequence)
        if await bus.lifecycle.stream.get(message.sequence):
            raise BusError(f"NATS acknowledged erasing fact {message.sequence}, but still holds it")
        return True

    async def _is_a_fence(self, message: Message) -> bool:
        """A shard's last seal tells the sealer where to go on, and keeps a second sealer out."""
        if message.subject.split(".")[2] != "PartSealed":
            return False
        newest = await self.agreement.bus.lifecycle.stream.last_on(message.subject)
        return newest is None or newest.sequence <= message.sequence

    async def _put_copy(self, original: int, data: bytes) -> None:
        """Only once, however often the original refuses to go."""
        stream, subject = (
            self.agreement.bus.lifecycle.stream,
            self.agreement.bus.names.commits(REDACTED, original),
        )
        if (stored := await stream.last_on(subject)) is None or stored.data != data:
            stored = await stream.get(await stream.append(subject, data))
        if stored is None or stored.data != data:
            raise BusError(f"the copy of fact {original} does not read back")
