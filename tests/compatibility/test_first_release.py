"""Release 0.1.0 refuses a store by its marker's `format`, so that must rise before any pack is there."""

import json

import pytest

from ebbtide.stores.base import StoreError
from tests.compatibility.baselines import PACKED, RELEASES
from tests.support.rig import execution

NEWEST_IT_READS = json.loads((RELEASES / "format-1-v0.1.0/data/archive/ebbtide.json").read_text())["format"]


def it_would_open(log):
    return json.loads((log.folder / "archive/ebbtide.json").read_text())["format"] <= NEWEST_IT_READS


@pytest.mark.parametrize("how", ["archiving", "repack"])
async def test_the_marker_shuts_it_out_before_the_first_pack_and_for_good(rig, how):
    log, open_at_each_write = await rig(), []

    async def note(call):
        open_at_each_write.append(it_would_open(log))
        return await call.proceed()

    log.hook(note, place="archive", method="create", containing="packs/")
    await log.seal(execution("old"))
    await log.settle()
    await log.restart(**PACKED)
    assert it_would_open(log)
    if how == "repack":
        await log.command("archiver", "repack")
    else:
        await log.seal(execution("new"))
        await log.settle()
    assert open_at_each_write == [False, False]

    await log.close()
    log.given["archive_layout"] = "per-execution"
    await log.reopen()
    await log.seal(execution("later"))
    await log.settle()
    assert not it_would_open(log)


async def test_no_pack_is_written_while_the_marker_cannot_be_raised(rig):
    log = await rig(**PACKED)
    log.fail(StoreError("refused"), place="archive", method="replace", containing="ebbtide.json")
    await log.seal(execution("a"))
    with pytest.raises(StoreError, match="refused"):
        await log.run("archiver")
    assert it_would_open(log)
    assert log.files("archive/packs/**/*") == []
