"""What each store really holds, read from its bytes with none of the product's code."""

import gzip
import io
import json
import re
from functools import lru_cache

import zstandard

from tests.soak.simulation import packs
from tests.soak.simulation.faults import GARBLED, garble
from tests.soak.simulation.memory import MemoryBackend

_OWNER = re.compile(r"execution_id=(\w+)")
_MARKER = "ebbtide.json"
_MARK = re.compile(rb'"mark":(\d+)')


def marks_in_lines(data):
    """Every event has a number of its own in its body, which its repeats share."""
    return frozenset(map(int, _MARK.findall(data)))


@lru_cache(maxsize=512)
def lines_in(key, data):
    if ".jsonl" not in key or data.endswith(GARBLED):
        return b""
    if key.endswith(".zst"):
        return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
    return gzip.decompress(data) if key.endswith(".gz") else data


@lru_cache(maxsize=512)
def marks_in(key, data):
    if packs.has_events(key):
        return frozenset(mark for _, mark in packs.events_in(data) if mark is not None)
    return marks_in_lines(lines_in(key, data))


def owner_of(key):
    """The execution that an object of the archive belongs to, if any."""
    return match[1] if (match := _OWNER.search(key)) else None


def holds_records(key):
    """Whether it is a part, a pack's file, or an execution's object in the archive."""
    return key.startswith("parts/") or packs.is_pack(key) or owner_of(key) is not None


def records_in(key, data):
    return [json.loads(line) for line in lines_in(key, data).splitlines()]


class Place:
    def __init__(self, name, now):
        self.name = name
        self.down = False
        self.backend = MemoryBackend(now=now)
        self.objects = self.backend.objects
        self.rotten = {}
        """What objects held before they rotted. The product took them for good, and rightly."""
        self.backend.on_write.append(lambda key: self.rotten.pop(key, None))
        self.backend.on_delete.append(lambda gone: [self.rotten.pop(key, None) for key in gone])

    def is_good(self, key):
        return key in self.objects and not self.objects[key].endswith(GARBLED)

    def marks(self, *, with_rotten=False, without=()):
        """Those that can be read. Without its index, an events file is no pack."""
        objects = self.objects | self.rotten if with_rotten else self.objects
        return frozenset().union(
            *(
                marks_in(key, data)
                for key, data in objects.items()
                if key not in without
                and "/_extracts/" not in key
                and (not packs.is_pack(key) or packs.rows_in(objects.get(packs.files_of(key)[1])))
            )
        )

    def traces(self):
        """The marks too that lie in an events file which is garbled, has no index, or is an extract."""
        files = (key for key in self.objects if packs.has_events(key))
        return self.marks().union(*(marks_in(key, self.rotten.get(key, self.objects[key])) for key in files))

    def marks_in_unreadable_packs(self):
        """What those held of which both files have rotted."""
        files = (key for key in self.rotten if packs.has_events(key) and packs.is_pack(key))
        lost = (key for key in files if not any(map(self.is_good, packs.files_of(key))))
        return frozenset().union(*(marks_in(key, self.rotten[key]) for key in lost))

    def sound_packs(self):
        """The rows of each pack that has both its files, by the key of its events."""
        found = {
            key: packs.rows_in(self.objects.get(packs.files_of(key)[1]))
            for key in sorted(self.objects)
            if key.startswith(packs.EVENTS) and packs.is_pack(key) and self.is_good(key)
        }
        return {key: rows for key, rows in found.items() if rows}

    def owners_of(self, key):
        """The executions that an object of the archive has something of."""
        if not packs.is_pack(key):
            return {owner_of(key)} - {None}
        events, index = (self.rotten.get(each, self.objects.get(each)) for each in packs.files_of(key))
        return {each[0] for each in (*packs.events_in(events), *packs.rows_in(index))}

    def rot(self, key, vanish):
        self.rotten[key] = self.objects.pop(key)
        if not vanish:
            self.objects[key] = garble(self.rotten[key])

    def executions(self):
        return sorted({owner for key in self.objects for owner in self.owners_of(key)})

    def objects_of(self, execution_id):
        return {key: data for key, data in self.objects.items() if execution_id in self.owners_of(key)}

    def copy_of(self, execution_id):
        """Its own objects, and its rows in whichever packs: a merge changes neither."""
        own = {key: data for key, data in self.objects.items() if owner_of(key) == execution_id}
        return own, {row for rows in self.sound_packs().values() for row in rows if row[0] == execution_id}

    def has_damaged_manifest(self, execution_id):
        """It is not needed once a pack holds the history from its start."""
        key = f"execution_id={execution_id}/manifest.json"
        if self.is_good(key) or not (key in self.rotten or key in self.objects):
            return False
        return not any(row[:2] == (execution_id, 0) for rows in self.sound_packs().values() for row in rows)

    def without_a_sound_manifest(self):
        owners = {owner_of(key) for key in self.objects if "/events-" in key}
        return {each for each in owners - {None} if not self.is_good(f"execution_id={each}/manifest.json")}

    def archived_marks(self):
        """Without those of a segment that its sound manifest does not list yet."""
        unlisted = {
            key
            for key in self.objects
            if "/events-" in key
            and self.is_good(manifest := f"execution_id={owner_of(key)}/manifest.json")
            and key.encode() not in self.objects[manifest]
        }
        return self.marks(without=unlisted)

    def in_packs_without_an_index(self):
        files = (key for key in self.objects if packs.has_events(key) and packs.is_pack(key))
        lacking = (key for key in files if packs.files_of(key)[1] not in self.objects)
        return {each for key in lacking for each in packs.events_in(self.objects[key])}

    def audit_keys(self):
        return {key for key in self.objects if key.startswith("audit/") and self.is_good(key)}

    async def drop_damaged_marker(self):
        if not self.is_good(_MARKER):
            await self.backend.delete([_MARKER])

    async def drop_unreadable_packs(self):
        """Those of which neither file can be read."""
        await self.backend.delete(
            [
                key
                for key in self.objects
                if packs.is_pack(key) and not any(map(self.is_good, packs.files_of(key)))
            ]
        )

    def copy(self):
        return {key: (data, self.backend.written_at[key]) for key, data in self.objects.items()}

    def put_back(self, copy):
        self.objects.clear()
        for key, (data, written_at) in copy.items():
            self.objects[key], self.backend.written_at[key] = data, written_at
        for key in [key for key in self.rotten if self.is_good(key)]:
            del self.rotten[key]

    def take_changes(self, other, since):
        """Do here what was done to the other place since it held that copy. Each keeps its marker."""
        now = other.copy()
        changed = {key: each for key, each in now.items() if each != since.get(key) and key != _MARKER}
        self.put_back(
            {key: each for key, each in self.copy().items() if key in now or key not in since} | changed
        )
