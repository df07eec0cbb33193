"""A stream on JetStream, with the server's traps kept in one place."""

import asyncio
import base64
import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import nats.errors
import nats.js.errors
from nats.aio.msg import Msg

from ebbtide_client.bus.cluster import NO_STREAM, copies_in_touch, holders, is_from_leader
from ebbtide_client.bus.connection import REQUEST_TIMEOUT_SECONDS, ApiError, Connection
from ebbtide_client.bus.stream import (
    LARGE_BYTES,
    BusError,
    Fenced,
    Message,
    NoStream,
    StreamFull,
    StreamState,
)
from ebbtide_client.rules.times import parse_time

_NO_MESSAGE = 10037
# From 2.11 on, a cluster gives the second while the winner's message is still being agreed on.
_WRONG_LAST_SEQUENCE = (10071, 10164)
_NOT_STORED = (10002, 10023, 10077)
_OWN_LIMIT = "maximum bytes exceeded"
_FULL = (_OWN_LIMIT, "insufficient resources", "resource limits exceeded")
_FETCH_ONE_BY_ONE = 3
_FETCH_WITHOUT_CONSUMER = 32
_PLACEMENT_SECONDS = 1.0
_FETCH_MESSAGES = 2048
_FETCH_BYTES = 10 * 1024 * 1024
S = TypeVar("S", bound="JetStream")


class JetStream:
    """One stream on a NATS server."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._runs_large = False
        self.name = name

    @property
    def epoch(self) -> int:
        return self._connection.epoch

    async def state(self) -> StreamState:
        info = await self._api("STREAM.INFO")
        if not is_from_leader(info):
            raise BusError(f"the stream {self.name} has no leader that answers")
        state, config = info["state"], info["config"]
        return StreamState(
            first=max(state["first_seq"], 1),
            last=state["last_seq"],
            messages=state["messages"],
            size_bytes=state["bytes"],
            max_bytes=config["max_bytes"],
            replicas=copies_in_touch(info),
            metadata=config.get("metadata") or {},
            servers=holders(info),
            created=info["created"],
            now=parse_time(info["ts"]),
        )

    async def append(
        self, subject: str, data: bytes, headers: Mapping[str, str] | None = None, follows: int | None = None
    ) -> int:
        # No Nats-Msg-Id: a cluster can acknowledge a retried one as a duplicate of what it never stored.
        sent = self._connection.trace_headers() | dict(headers or {})
        if follows is not None:
            sent["Nats-Expected-Last-Subject-Sequence"] = str(follows)
        failed_writes = self._connection.failed_writes
        with self._connection.answering(subject):
            try:
                ack = await self._connection.client.jetstream().publish(
                    subject, data, headers=sent, stream=self.name, timeout=REQUEST_TIMEOUT_SECONDS
                )
            except asyncio.TimeoutError:
                if self._connection.connected and not self._connection.is_denied(subject):
                    failed_writes.unanswered(self.name, REQUEST_TIMEOUT_SECONDS)
                raise
            except nats.js.errors.APIError as error:
                if error.err_code in _WRONG_LAST_SEQUENCE:
                    raise Fenced(f"{subject} has moved past {follows}") from None
                if error.err_code in _NOT_STORED and _OWN_LIMIT not in (error.description or ""):
                    failed_writes.refused(self.name, len(data), error.description or "")
                if any(words in (error.description or "") for words in _FULL):
                    raise StreamFull(f"the stream {self.name} is full ({error.description})") from None
                raise
        if ack.seq < 1:
            raise BusError(f"NATS acknowledged a message on {subject} without storing it")
        failed_writes.stored(self.name, len(data))
        return ack.seq

    async def get(self, sequence: int) -> Message | None:
        return await self._get({"seq": sequence})

    async def last_on(self, subject: str) -> Message | None:
        return await self._get({"last_by_subj": subject})

    async def next_on(self, subject: str, after: int) -> Message | None:
        return await self._get({"seq": after + 1, "next_by_subj": subject})

    async def subjects(self, pattern: str = ">") -> list[str]:
        found: list[str] = []
        while True:
            info = await self._api("STREAM.INFO", {"subjects_filter": pattern, "offset": len(found)})
            found += (page := info["state"].get("subjects") or {})
            if not page or len(found) >= info["total"]:
                return found

    async def fetch(self, first: int, last: int, headers_only: bool = False) -> list[Message]:
        batch = await self._fetch(first, last, headers_only)
        if not headers_only:
            self._runs_large = any(len(message.data) > LARGE_BYTES for message in batch[-2:])
        return batch

    async def _fetch(self, first: int, last: int, headers_only: bool) -> list[Message]:
        # A get sends its message as base64 inside JSON, which for a large one costs more than a consumer.
        large = (headers_only or self._runs_large) and first <= last and not self._connection.clustered
        if large or last - first >= _FETCH_ONE_BY_ONE:
            try:
                batch = await self._consume(first, last, headers_only)
            except BusError:
                if not self._connection.clustered:
                    raise
                # A cluster goes on placing consumers on a dead server for minutes.
                return await self._fetch_from_leader(first, last, _FETCH_WITHOUT_CONSUMER)
            if batch and batch[0].sequence == first:
                return batch
        # A consumer may sit on a follower that lags: only the leader can say that a message is gone.
        return await self._fetch_from_leader(first, last, 1)

    def _reopened_as(self, kind: type[S]) -> S:
        return kind(self._connection, self.name)

    async def _fetch_from_leader(self, first: int, last: int, count: int) -> list[Message]:
        batch: list[Message] = []
        size = 0
        while first <= last and len(batch) < count and size < _FETCH_BYTES:
            message = await self.next_on(">", first - 1)
            if message is None or message.sequence > last:
                break
            batch.append(message)
            first, size = message.sequence + 1, size + len(message.data)
        return batch

    async def _api(
        self,
        operation: str,
        request: Mapping[str, Any] | None = None,
        timeout_seconds: float = REQUEST_TIMEOUT_SECONDS,
    ) -> dict[str, Any]:
        try:
            return await self._connection.api(f"{operation}.{self.name}", request, timeout_seconds)
        except ApiError as error:
            if error.number == NO_STREAM:
                raise NoStream(f"NATS has no stream {self.name}; run `ebbtide init`") from None
            raise

    async def _get(self, request: Mapping[str, Any]) -> Message | None:
        message = await self._get_once(request)
        if message is None and self._connection.clustered:
            # This answer does not say who gave it, and a deposed leader lacks the newest messages.
            await self.state()
            message = await self._get_once(request)
        return message

    async def _get_once(self, request: Mapping[str, Any]) -> Message | None:
        # Never a direct get, which a follower may answer without the newest messages.
        try:
            found = (await self._api("STREAM.MSG.GET", request))["message"]
        except ApiError as error:
            if error.number == _NO_MESSAGE:
                return None
            raise
        lines = base64.b64decode(found.get("hdrs", "")).decode(errors="replace").split("\r\n")[1:]
        headers = {name: value.strip() for name, _, value in (line.partition(":") for line in lines) if name}
        data = base64.b64decode(found.get("data", ""))
        return Message(found["seq"], parse_time(found["time"]), found["subject"], data, headers)

    async def _consume(self, first: int, last: int, headers_only: bool) -> list[Message]:
        config = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": first,
            "ack_policy": "none",
            "headers_only": headers_only,
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": 10 * 10**9,
        }
        patience = _PLACEMENT_SECONDS if self._connection.clustered else REQUEST_TIMEOUT_SECONDS
        wanted = {"stream_name": self.name, "config": config}
        consumer = (await self._api("CONSUMER.CREATE", wanted, patience))["name"]
        client = self._connection.client
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self.name}.{consumer}"
        count = min(last - first + 1, _FETCH_MESSAGES)
        batch: list[Message] = []
        with self._connection.answering(subject):
            inbox = await client.subscribe(client.new_inbox())
            try:
                request = {"batch": count, "max_bytes": _FETCH_BYTES, "no_wait": True}
                await client.publish(subject, msgspec.json.encode(request), inbox.subject)
                with contextlib.suppress(nats.errors.TimeoutError):
                    while len(batch) < count:
                        message = _delivered(await inbox.next_msg(timeout=2), len(batch) + 1)
                        if message is None or message.sequence > last:
                            break
                        batch.append(message)
            finally:
                await inbox.unsubscribe()
                await client.publish(f"$JS.API.CONSUMER.DELETE.{self.name}.{consumer}", b"", inbox.subject)
        return batch


def _delivered(message: Msg, expected_delivery: int) -> Message | None:
    """Return None at the end of a batch, and where a delivery was lost on the way."""
    if not message.reply.startswith("$JS.ACK."):
        return None
    tokens = message.reply.split(".")
    sequence, delivery, nanoseconds = map(int, tokens[5:8] if len(tokens) == 9 else tokens[7:10])
    if delivery != expected_delivery:
        return None
    # nats-py's own timestamp passes through a float, and would differ from a get's by a microsecond.
    return Message(sequence, nanoseconds // 1000, message.subject, message.data, message.headers or {})
