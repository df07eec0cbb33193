"""A stream and a store in memory. The contract suites hold both to what the real ones do."""

import hashlib
import time
from dataclasses import replace
from fnmatch import fnmatchcase

from ebbtide.bus.stream import SIZE_HEADER, BusError, Fenced, Message, NoStream, StreamFull, StreamState
from ebbtide.stores.base import Entry, ShortRead, Stored, StoreError

# Small, so that every caller has to ask again.
_FETCH_MESSAGES = 24
_PAGE_ENTRIES = 7


class MemoryStream:
    epoch = 0

    def __init__(self, name, now, max_bytes=-1, metadata=None):
        self.name = name
        self.exists = True
        self.messages = {}
        self.last = 0
        self.max_bytes = max_bytes
        self.on_append = []
        self.on_purge = []
        self._now = now
        self._metadata = metadata or {}
        self._size_bytes = 0

    async def state(self):
        first = next(iter(self._held()), self.last + 1)
        count = len(self.messages)
        return StreamState(
            first, self.last, count, self._size_bytes, self.max_bytes, 1, self._metadata, now=self._now()
        )

    async def append(self, subject, data, headers=None, follows=None):
        if follows is not None:
            newest = await self.last_on(subject)
            if follows != (newest.sequence if newest else 0):
                raise Fenced(f"{subject} has moved past {follows}")
        if 0 < self.max_bytes < self._size_bytes + len(data):
            raise StreamFull(f"the stream {self.name} is full")
        self.last += 1
        message = self._held()[self.last] = Message(self.last, self._now(), subject, data, headers or {})
        self._size_bytes += len(data)
        for listener in self.on_append:
            listener(message)
        return message.sequence

    async def get(self, sequence):
        return self._held().get(sequence)

    async def last_on(self, subject):
        return _first_on(reversed(self._held().values()), subject)

    async def next_on(self, subject, after):
        return _first_on((m for m in self._held().values() if m.sequence > after), subject)

    async def subjects(self, pattern=">"):
        return sorted({m.subject for m in self._held().values() if _first_on([m], pattern)})

    async def fetch(self, first, last, headers_only=False):
        batch = [m for m in self._held().values() if first <= m.sequence <= last][:_FETCH_MESSAGES]
        if headers_only:
            return [replace(m, data=b"", headers={**m.headers, SIZE_HEADER: str(len(m.data))}) for m in batch]
        return batch

    async def purge(self, below, subject=None):
        gone = [m for m in self._held().values() if m.sequence < below and _first_on([m], subject or ">")]
        for message in gone:
            del self.messages[message.sequence]
            self._size_bytes -= len(message.data)
        if subject is None:
            self.last = max(self.last, below - 1)
        for listener in self.on_purge:
            listener(gone)

    async def erase(self, sequence):
        if sequence not in self._held():
            raise BusError("no message found")
        self._size_bytes -= len(self.messages.pop(sequence).data)

    async def delete(self):
        self.exists = False

    def configure(self, max_bytes, metadata):
        """One that was deleted begins again, empty."""
        if not self.exists:
            self.exists, self.messages, self.last, self._size_bytes = True, {}, 0, 0
        self.max_bytes, self._metadata = max_bytes, metadata

    def copy(self):
        return dict(self.messages), self.last

    def put_back(self, copy):
        self.messages, self.last = dict(copy[0]), copy[1]
        self._size_bytes = sum(len(message.data) for message in self.messages.values())
        self.epoch += 1

    def _reopened_as(self, kind):
        return self

    def _held(self):
        if not self.exists:
            raise NoStream(f"there is no stream {self.name}")
        return self.messages


def _first_on(messages, subject):
    if "*" in subject or ">" in subject:
        pattern = subject.replace(">", "*")
        return next((message for message in messages if fnmatchcase(message.subject, pattern)), None)
    return next((message for message in messages if message.subject == subject), None)


class MemoryBackend:
    def __init__(self, exists=True, now=lambda: time.time_ns() // 1000):
        self.exists = exists
        self.now = now
        self.written_at = {}
        self.objects = {}
        self.on_write = []
        self.on_delete = []

    async def get(self, key):
        data = self._held().get(key)
        return None if data is None else Stored(data, _version(data))

    async def get_range(self, key, start, length):
        data = self._held().get(key)
        if data is not None and start + length > len(data):
            raise ShortRead(f"{key} has only {len(data)} bytes")
        return None if data is None else data[start : start + length]

    async def size(self, key):
        data = self._held().get(key)
        return None if data is None else len(data)

    async def page(self, prefix, after):
        keys = sorted(key for key in self._held() if key.startswith(prefix) and key > after)
        return [
            Entry(key, len(self.objects[key]), self.written_at.get(key, 0)) for key in keys[:_PAGE_ENTRIES]
        ]

    async def pages(self, prefix, after):
        while True:
            yield (page := await self.page(prefix, after))
            if len(page) < _PAGE_ENTRIES:
                return
            after = page[-1].key

    async def space(self):
        return None

    async def create(self, key, data):
        return key not in self._held() and self._write(key, data)

    async def replace(self, key, data, version):
        return key in self._held() and _version(self.objects[key]) == version and self._write(key, data)

    async def delete(self, keys):
        gone = {key: self._held().pop(key, None) for key in keys}
        for listener in self.on_delete:
            listener(gone)

    async def delete_if(self, key, version):
        if key in self._held() and _version(self.objects[key]) == version:
            await self.delete([key])

    async def close(self):
        pass

    def _write(self, key, data):
        self.objects[key], self.written_at[key] = data, self.now()
        for listener in self.on_write:
            listener(key)
        return True

    def _held(self):
        if not self.exists:
            raise StoreError("the bucket does not exist")
        return self.objects


def _version(data):
    """As with S3's ETag, equal bytes have an equal version."""
    return hashlib.md5(data).hexdigest()
