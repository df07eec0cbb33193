"""Appending straight to the tail, without ingest."""

from dataclasses import dataclass

from ebbtide_client.bus.connection import Connection
from ebbtide_client.bus.jetstream import JetStream
from ebbtide_client.bus.link import Link
from ebbtide_client.bus.stream import BusError
from ebbtide_client.lines import Line
from ebbtide_client.rules.events import EventTooLarge, shard_of
from ebbtide_client.rules.messages import LINES_HEADER, Limits, cut_messages


@dataclass(frozen=True, slots=True)
class _Layout:
    """The log's shard count and size limits."""

    epoch: int
    shard_count: int
    line_bytes: int
    message_bytes: int


class Direct:
    """Sends events straight to the tail."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._layout: _Layout | None = None

    async def send(self, lines: list[Line], trace: dict[str, str]) -> None:
        names = self._link.names
        async with self._link.connected() as connection:
            layout = await self._learn_layout(connection)
            shards: dict[int, list[bytes]] = {}
            for execution_id, text in lines:
                if len(text) > layout.line_bytes:
                    raise EventTooLarge(
                        None, f"the event takes {len(text):,} bytes; this log takes {layout.line_bytes:,}"
                    )
                shards.setdefault(shard_of(execution_id, layout.shard_count), []).append(text)
            try:
                for shard, texts in shards.items():
                    tail = JetStream(connection, names.tail_stream(shard))
                    for message in cut_messages(texts, layout.message_bytes):
                        headers = trace | {LINES_HEADER: str(len(message))}
                        await tail.append(names.events(shard), b"\n".join(message), headers)
            except BusError:
                self._layout = None
                raise

    async def _learn_layout(self, connection: Connection) -> _Layout:
        """Again after a reconnection: the server may hold another log, whose shards are not these."""
        epoch = connection.epoch
        if self._layout is None or self._layout.epoch != epoch:
            metadata = (await self._link.lifecycle_state(connection)).metadata
            room = (await JetStream(connection, self._link.names.tail_stream(0)).state()).max_bytes
            most = Limits(connection.client.max_payload).message_bytes
            line_bytes, message_bytes = (min(most, room), min(most, room // 8)) if room > 0 else (most, most)
            self._layout = _Layout(epoch, int(metadata["shard_count"]), line_bytes, message_bytes)
        return self._layout
