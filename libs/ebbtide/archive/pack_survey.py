"""Finding every execution in the packs, and those that a lost or damaged pack touches."""

from collections.abc import AsyncIterator, Mapping, Set
from dataclasses import dataclass

from msgspec.structs import replace

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.lookup import Answer, look_up
from ebbtide.archive.manifests import describe
from ebbtide.archive.packs import names
from ebbtide.archive.packs.catalogue import Catalogue
from ebbtide.archive.remains import Remains
from ebbtide.archive.remains import survey as survey_objects
from ebbtide.archive.removals import TrailRemovals
from ebbtide.domain.manifest import Manifest, Segment
from ebbtide.domain.packs import PackRow
from ebbtide.domain.records import unpack
from ebbtide.domain.summary import Summary, combine, observe
from ebbtide.stores.base import InColdStorage, Reader


@dataclass(slots=True)
class PackRemains:
    """Records that an execution is known to have had in a pack, and that its history now lacks."""

    manifest_key: str
    """The index that is missing or damaged, or that leads on from one."""
    execution_id: str | None = None
    summary: Summary | None = None
    first: int = 0
    last: int = 0
    damaged: bool = False

    async def rebuild(self, above: int) -> tuple[Manifest, list[int]] | None:
        """Return a manifest that the archive falls short of, so that reading the history stays an error."""
        if self.execution_id is None or self.summary is None or self.last <= above:
            return None
        segment = Segment("", "", 0, self.first, self.last)
        manifest = describe(self.execution_id, self.summary, [segment], None, self.summary.last_received_at)
        pack = names.name_in(self.manifest_key) or ""
        return replace(manifest, date_references=[], incomplete=True, pack=pack), [self.first, self.last]


Surveyed = Manifest | Remains | PackRemains


async def survey(catalogue: Catalogue, trail: TrailRemovals, store: Reader) -> AsyncIterator[Surveyed]:
    """Yield each execution of an archive with packs once, whichever layouts it lies in."""
    in_both: set[str] = set()
    await catalogue.refresh()
    await catalogue.note_all()
    await trail.refresh()
    async for found in survey_objects(store):
        if not (found.execution_id and await _is_in_packs(catalogue, found.execution_id)):
            yield found
        elif isinstance(found, Manifest):
            in_both.add(found.execution_id)
        # Otherwise the packs either have it all, or say what they lack.
    async for each in _survey_packs(catalogue, trail, store, in_both):
        yield each


async def _is_in_packs(catalogue: Catalogue, execution_id: str) -> bool:
    hashes = {hash(execution_id)}
    if not any(note.ids.has_any(hashes) for note in catalogue.notes.values()):
        return False
    return execution_id in (await catalogue.find({execution_id})).rows


async def _survey_packs(
    catalogue: Catalogue, trail: TrailRemovals, store: Reader, with_objects: Set[str]
) -> AsyncIterator[Manifest | PackRemains]:
    """`with_objects` are the packed executions that have a manifest object too."""

    async def answers(ids: Set[str]) -> Mapping[str, Answer]:
        removed = await trail.of(ids)
        plain = await look_up(
            catalogue, dict.fromkeys(ids - with_objects, 0), removed, None, what_is_left=True
        )
        return plain | await look_up(
            catalogue, dict.fromkeys(ids & with_objects, 0), removed, store, what_is_left=True
        )

    damaged, done = await catalogue.note_all(), list[str]()
    for error in damaged.values():
        if isinstance(error, InColdStorage):  # Nothing is lost, so nothing may be given up.
            raise error
    for name in (name for name in list(catalogue.listed) if name not in damaged):
        ids = set((await catalogue.index(name)).ids)
        hashes = set(map(hash, ids))
        for earlier in (
            each for each in done if (note := catalogue.notes.get(each)) and note.ids.has_any(hashes)
        ):
            ids -= set((await catalogue.index(earlier)).ids)
        done.append(name)
        for execution_id, answer in sorted((await answers(ids)).items()):
            if isinstance(answer, Manifest):
                yield answer
            elif answer is not None:
                yield _remains_of(name, (await catalogue.find({execution_id})).rows[execution_id])
    for name in sorted({*damaged, *(await catalogue.events_files()).keys() - catalogue.listed.keys()}):
        try:
            left = await remains_in(catalogue, name)
        except ArchiveCorrupt:
            yield PackRemains(names.index_key(name), damaged=True)
            continue
        for execution_id, answer in (await answers(left.keys())).items():
            if not (isinstance(answer, Manifest) and answer.covered_through >= left[execution_id].last):
                yield left[execution_id]


def _remains_of(name: str, rows: list[PackRow]) -> PackRemains:
    remains = PackRemains(
        names.index_key(name), rows[0].execution_id, last=max(r.covered_through for r in rows)
    )
    # A sequence from the missing stretch: only parts that hold that one too can stand in for the pack.
    remains.first = min(row.after or row.min_sequence for row in rows)
    for summary in filter(None, (row.summary for row in rows)):
        remains.summary = combine(remains.summary, summary)
    return remains


async def remains_in(catalogue: Catalogue, name: str) -> dict[str, PackRemains]:
    left: dict[str, PackRemains] = {}
    for group in await catalogue.read_alone(name):
        for key, record in group:
            remains = left.setdefault(key, PackRemains(names.index_key(name), key, first=record.sequence))
            remains.summary = observe(remains.summary, *unpack(record))
            remains.last = max(remains.last, record.sequence)
    return left
