"""Putting executions' manifests together from the packs, the manifest objects and the audit trail."""

import asyncio
from collections.abc import Mapping, Set

from ebbtide.archive import keys
from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.objects import read_manifest
from ebbtide.archive.packs.catalogue import Catalogue, Found
from ebbtide.archive.packs.manifests import assemble
from ebbtide.archive.removals import Removed
from ebbtide.domain.errors import EbbtideError
from ebbtide.domain.manifest import Manifest
from ebbtide.stores.base import Reader

_AT_ONCE = 32

Answer = Manifest | EbbtideError | None
"""None if the archive holds nothing of the execution."""


async def read_manifests(store: Reader, ids: Set[str]) -> dict[str, Answer]:
    async def work() -> None:
        for execution_id in waiting:
            try:
                answers[execution_id] = await read_manifest(store, execution_id)
            except EbbtideError as error:
                answers[execution_id] = error

    answers: dict[str, Answer] = {}
    waiting = iter(sorted(ids))
    await asyncio.gather(*(work() for _ in range(min(_AT_ONCE, len(ids)))))
    return answers


async def has_objects(store: Reader, execution_id: str | None = None) -> bool:
    """Whether anything lies in the per-execution layout: of this execution, or of any."""
    prefix = keys.EXECUTIONS_PREFIX if execution_id is None else keys.execution_prefix(execution_id)
    async for _ in store.list(prefix):
        return True
    return False


async def look_up(
    catalogue: Catalogue, wanted: Mapping[str, int], removed: Mapping[str, Removed], objects: Reader | None
) -> dict[str, Answer]:
    """Each id comes with a sequence that it should cover, or 0. Packs below all of them are passed over."""
    found = await catalogue.find(wanted.keys(), min(wanted.values(), default=0))
    answers = {key: _answer(key, found, None, removed) for key in wanted}
    short = {
        key
        for key, at_least in wanted.items()
        if not (at_least and _covers(answers[key], at_least, packed=True))
    }
    bases: dict[str, Answer] = {}
    if objects and short and (len(short) < _AT_ONCE or await has_objects(objects)):
        bases = await read_manifests(objects, short)
        answers |= {key: _answer(key, found, base, removed) for key, base in bases.items() if base}
    if broken := {key for key in short if isinstance(answers[key], ArchiveCorrupt) and key in found.rows}:
        earlier = await catalogue.find(broken)
        answers |= {key: _answer(key, earlier, bases.get(key), removed) for key in broken}
    doubtful = {key for key in short if not (wanted[key] and _covers(answers[key], wanted[key]))}
    for name, error in found.damaged.items() if doubtful else ():
        try:
            spans = await catalogue.spans_alone(name)
            touched = {key for key in doubtful & spans.keys() if not _covers(answers[key], spans[key][1])}
        except ArchiveCorrupt:
            touched = {key for key in doubtful if wanted[key] or answers[key] is None}
        answers |= dict.fromkeys(touched, error)
    return answers


def in_stored_order(answers: Mapping[str, Answer]) -> list[str]:
    """Read in this order, each row group is decoded once."""
    return sorted(answers, key=lambda key: (getattr(answers[key], "pack", ""), key))


def _answer(execution_id: str, found: Found, base: Answer, removed: Mapping[str, Removed]) -> Answer:
    if isinstance(base, EbbtideError):
        return base
    try:
        return assemble(execution_id, found.rows.get(execution_id, []), base, removed.get(execution_id))
    except ArchiveCorrupt as error:
        return error


def _covers(answer: Answer, sequence: int, *, packed: bool = False) -> bool:
    return (
        isinstance(answer, Manifest)
        and answer.covered_through >= sequence
        and bool(answer.pack or not packed)
    )
