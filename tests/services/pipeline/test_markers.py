import json

import pytest

from ebbtide.admin.initialise import initialise
from ebbtide.domain.errors import NewerFormat, UsageError
from ebbtide.markers.marker import Unmarked, WrongStore
from tests.support.rig import execution


@pytest.mark.parametrize(
    ("store", "services"),
    [("hot", "sealer api replicator"), ("archive", "api"), ("replica", "replicator")],
)
async def test_a_store_of_another_log_role_or_format_is_refused_by_name(rig, tmp_path, store, services):
    log = await rig(folder=tmp_path, replica_urls=tmp_path / "replica")
    path = tmp_path / store / "ebbtide.json"
    marker = json.loads(path.read_text())
    for change, error, words in (
        ({"log_id": "other"}, WrongStore, "another log"),
        ({"role": "snapshots"}, WrongStore, "snapshots store"),
        ({"shard_count": 2}, WrongStore, "SHARD_COUNT"),
        ({"format": 99}, NewerFormat, "format 99"),
    ):
        path.write_text(json.dumps(marker | change))
        with pytest.raises(error, match=words):
            await initialise(log.settings)
        for service in services.split():
            with pytest.raises(error, match=words):
                await log.start(service)
        assert json.loads(path.read_text()) == marker | change


@pytest.mark.parametrize(("setting", "place"), [("replica_urls", "hot"), ("archive_url", "hot/inside")])
async def test_equal_or_nested_stores_are_refused_at_the_start(rig, tmp_path, setting, place):
    with pytest.raises(UsageError, match=f"EBBTIDE_HOT_URL.*EBBTIDE_{setting.upper()}"):
        await rig(folder=tmp_path, **{setting: tmp_path / place})
    assert not (tmp_path / "hot").exists()


async def test_nothing_is_sealed_into_a_hot_volume_that_is_not_mounted(rig):
    log = await rig()
    (log.folder / "hot").rename(log.folder / "away")
    (log.folder / "hot").mkdir()
    with pytest.raises(Unmarked):
        await log.seal(execution("a"))
    assert log.files("hot/**/*") == []
    assert await log.history("a") == execution("a")
