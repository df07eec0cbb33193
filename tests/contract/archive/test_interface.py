"""What `Archive` answers about executions that the real archiver stored."""

import pytest

from ebbtide.archive.codec import ArchiveCorrupt
from ebbtide.archive.interface import Archive
from ebbtide.archive.remains import Remains
from tests.services.pipeline.bucket import manifest_path, segments_of
from tests.services.pipeline.damage import flip
from tests.support.rig import execution

# More than one batch, with an id too long for a key to give it back.
LONG = "é" * 100
IDS = [*(f"run-{n:02}" for n in range(40)), "a/b", LONG]


@pytest.fixture
async def log(rig):
    log = await rig(prune_enabled=False)
    await log.seal([event for name in IDS for event in execution(name)])
    await log.settle()
    return log


@pytest.fixture
async def archive(log):
    return Archive(await (await log.service("api")).context.reader(log.settings.archive_url))


async def held_of(archive, ids):
    answers = await archive.look_up(dict.fromkeys(ids, 0))
    return {key: answers[key] for key in ids if answers[key]}


async def test_it_says_what_it_holds_and_reads_it_only_while_it_is_sound(log, archive):
    held = await held_of(archive, ["absent", *IDS])
    assert list(held) == IDS

    first = await archive.list_date("2020-01-01", "", 30)
    rest = await archive.list_date("2020-01-01", first.next, 30)
    assert (sorted(first.execution_ids + rest.execution_ids), rest.next) == (sorted(IDS), None)

    (chunk,), (segment,) = archive.read(held["run-00"]), segments_of(log, "run-00")
    assert [record.line for record in await chunk.load()] == segment.read_bytes().splitlines()
    flip(segment)
    with pytest.raises(ArchiveCorrupt, match="digest"):
        await chunk.load()


async def test_a_survey_finds_executions_without_a_manifest_and_rebuilds_their_segments(log, archive):
    before = await held_of(archive, IDS)
    manifest_path(log, "run-39").unlink()
    for path in [*log.files("archive/*~*/manifest.json"), *log.files("archive/date=*/*~*")]:
        path.unlink()

    found = [each async for each in archive.survey()]

    assert sorted(each.execution_id for each in found) == sorted(IDS)
    rebuilt = [(await each.rebuild(0))[0] for each in found if isinstance(each, Remains)]
    assert {each.execution_id: each.segments for each in rebuilt} == {
        name: before[name].segments for name in ("run-39", LONG)
    }
    assert all(each.incomplete for each in rebuilt)
