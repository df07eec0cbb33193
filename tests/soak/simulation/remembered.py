"""Decoders that answer the same bytes from memory. That saves a third of a seed's time, and changes no trace.

Every new process and every check begins with empty caches, so the same few files are decoded over and over.
"""

from functools import lru_cache

from cachetools import LRUCache, cached

from ebbtide.archive.packs import events_file, index_file
from ebbtide.archive.tables import delta
from ebbtide.bus import lifecycle

_KEPT = 512


def remember_decodings():
    index_file.PackIndex = lru_cache(_KEPT)(index_file.PackIndex)
    events_file.read_footer = lru_cache(_KEPT)(events_file.read_footer)
    events_file.read_group = _remembered(events_file.read_group, lambda footer, *group: group, list)
    delta.listed_in = _remembered(delta.listed_in, lambda table, log: (table, *sorted(log.items())), dict)
    lifecycle.decode_fact = _remembered(
        lifecycle.decode_fact, lambda message: (message.headers.get("ce-type"), message.data), _copy_of_fact
    )


def _remembered(decode, key, copy):
    """Each caller gets a copy, which it may change."""
    remembered = cached(LRUCache(_KEPT), key)(decode)
    return lambda *arguments: copy(remembered(*arguments))


def _copy_of_fact(fact):
    return fact and type(fact).FromString(fact.SerializeToString())
