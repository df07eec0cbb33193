"""Publishing and reading lifecycle facts."""

import hashlib
from dataclasses import dataclass

import msgspec
from google.protobuf.message import Message as Fact

from ebbtide.bus.names import Names
from ebbtide.bus.stream import Message, Stream
from ebbtide.domain.at_once import each_at_once
from ebbtide.domain.clock import Clock
from ebbtide.domain.errors import Halted, HaltReason
from ebbtide.domain.events import shard_of
from ebbtide.domain.times import format_time
from ebbtide.lifecycle.codec import to_fields
from ebbtide.lifecycle.v1 import facts_pb2 as pb
from ebbtide_client.bus.decoding import TYPE_PREFIX as TYPE_PREFIX
from ebbtide_client.bus.decoding import decode_fact as decode_fact

PARTS, GOVERNANCE = "parts", "governance"
_PUBLISHED_AT_ONCE = 16
_DECISION_FIELDS = {f.message_type.name: f.name for f in pb.Decision.DESCRIPTOR.fields if f.message_type}


@dataclass(frozen=True, slots=True)
class Recorded:
    """A fact, with its place in the lifecycle stream."""

    sequence: int
    time: int
    shard: int
    fact: Fact | None
    """None for a message that the views have no use for."""


class Lifecycle:
    """Publishes and reads the facts of a log."""

    def __init__(self, stream: Stream, names: Names, clock: Clock, shard_count: int = 1) -> None:
        self._shard_count = shard_count
        self.stream = stream
        self._names = names
        self._clock = clock
        self._announced: dict[str, int] = {}

    async def publish(self, fact: Fact, shard: int, follows: int | None = None) -> int:
        return await self._append(self._names.fact(fact.DESCRIPTOR.name, shard), fact, follows)

    async def last(self, name: str, shard: int | str) -> Recorded | None:
        message = await self.stream.last_on(self._names.fact(name, shard))
        return decode(message) if message else None

    async def last_commit(self, topic: str, shard: int) -> int:
        """Return its sequence, or 0 if there is none."""
        message = await self.stream.last_on(self._names.commits(topic, shard))
        return message.sequence if message else 0

    async def commit(
        self, topic: str, shard: int, follows: int, decisions: list[Fact], audit_key: str = ""
    ) -> int:
        """Decide, unless anyone decided since `follows`; then publish each decision as a fact."""
        await self.announce(topic, shard)
        wrapped = [pb.Decision(**{_DECISION_FIELDS[fact.DESCRIPTOR.name]: fact}) for fact in decisions]  # type: ignore[arg-type]
        subject = self._names.commits(topic, shard)
        self._announced.pop(subject, None)
        commit = pb.Commit(follows=follows, decisions=wrapped, topic=topic, audit_key=audit_key)
        sequence = await self._append(subject, commit, follows)
        await self._publish_all(decisions, shard)
        self._announced[subject] = sequence
        return sequence

    async def announce(self, topic: str, shard: int) -> None:
        """Publish the facts of the last commit, if whoever made it died before it could."""
        subject = self._names.commits(topic, shard)
        message = await self.stream.last_on(subject)
        if message is None or self._announced.get(subject) == message.sequence:
            return
        if facts := decisions_in(decode(message)):
            newest = await self.stream.last_on(
                self._names.fact(facts[-1].DESCRIPTOR.name, self._home(facts[-1], shard))
            )
            if newest is None or newest.sequence < message.sequence or decode_fact(newest) != facts[-1]:
                await self._publish_all(facts, shard)
        self._announced[subject] = message.sequence

    async def _publish_all(self, facts: list[Fact], shard: int) -> None:
        """Those about different executions need no order. The last waits, since it vouches for the others."""

        async def publish(fact: Fact) -> None:
            await self.publish(fact, self._home(fact, shard))

        ids = {getattr(fact, "execution_id", "") for fact in facts} - {""}
        await each_at_once(publish, facts[:-1], _PUBLISHED_AT_ONCE if len(ids) == len(facts) else 1)
        await each_at_once(publish, facts[-1:], 1)

    def _home(self, fact: Fact, shard: int) -> int:
        execution_id = getattr(fact, "execution_id", "")
        return shard_of(execution_id, self._shard_count) if execution_id else shard

    async def _append(self, subject: str, fact: Fact, follows: int | None) -> int:
        data = msgspec.json.encode(to_fields(fact))
        identity = subject.encode() + fact.SerializeToString(deterministic=True)
        headers = {
            "content-type": "application/json",
            "ce-specversion": "1.0",
            "ce-id": hashlib.sha256(identity).hexdigest()[:32],
            "ce-source": f"/ebbtide/{self._names.log}",
            "ce-type": fact.DESCRIPTOR.full_name,
            "ce-time": format_time(self._clock.now()),
        }
        return await self.stream.append(subject, data, headers, follows)


def decode(message: Message) -> Recorded:
    """A decision counts where it was committed, so its public copy is passed over."""
    shard = message.subject.rpartition(".")[2]
    copy = message.headers.get("ce-type", "").removeprefix(TYPE_PREFIX) in _DECISION_FIELDS
    if copy or not shard.isdecimal():
        return Recorded(message.sequence, message.time, 0, None)
    return Recorded(message.sequence, message.time, int(shard), decode_fact(message))


def decisions_in(recorded: Recorded) -> list[Fact]:
    if not isinstance(recorded.fact, pb.Commit):
        return []
    facts = []
    for decision in recorded.fact.decisions:
        field = decision.WhichOneof("fact")
        if field is None:
            raise Halted(
                HaltReason.NEWER_FORMAT, f"commit {recorded.sequence} is from a later release. Upgrade."
            )
        facts.append(getattr(decision, field))
    return facts
