from random import Random

import pytest

from ebbtide.admin.initialise import initialise
from ebbtide.config.urls import parse_store_url
from ebbtide.domain.identity import Identity
from ebbtide.markers.marker import UnsafeStore, claim_store, probe_store
from ebbtide.stores.factory import open_writer
from ebbtide.stores.keys import MARKER_KEY
from tests.support import proxy
from tests.support.gcs import ignore_preconditions
from tests.support.rig import execution

IDENTITY = Identity("log", 1, "incarnation")
denied = proxy.refuse(403, "AccessDenied")


@pytest.fixture(params=["s3", "gcs", "azure"])
def url(request):
    return parse_store_url(request.getfixturevalue(f"{request.param}_url"))


async def test_a_sound_store_passes_and_is_left_untouched(url, metrics):
    async with open_writer(url, metrics) as store:
        await claim_store(store, "archive", IDENTITY, Random())
        before = await store.get(MARKER_KEY)
        assert await probe_store(store, "archive")
        assert await store.get(MARKER_KEY) == before
        assert [entry.key async for entry in store.list()] == [MARKER_KEY]


@pytest.mark.parametrize(("header", "words"), [("if-none-match", "create-only"), ("if-match", "compare-and")])
async def test_a_store_that_ignores_either_condition_is_refused_by_name(
    s3_url, s3_proxy, metrics, header, words
):
    s3_proxy.inject(lambda request, forward: forward(request.without(header)))
    async with open_writer(parse_store_url(s3_proxy.route(s3_url)), metrics) as store:
        await claim_store(store, "archive", IDENTITY, Random())
        before = await store.get(MARKER_KEY)
        with pytest.raises(UnsafeStore, match=f"the archive store s3://test-.* ignores {words}"):
            await probe_store(store, "archive")
        assert await store.get(MARKER_KEY) == before


async def test_a_full_store_neither_passes_nor_fails(gcs, gcs_url, metrics):
    async with open_writer(parse_store_url(gcs_url), metrics) as store:
        await claim_store(store, "replica", IDENTITY, Random())
        gcs.inject(proxy.refuse(507, "QuotaExceeded"), method="PUT")
        assert not await probe_store(store, "replica")


@pytest.mark.parametrize(
    ("setting", "services"),
    [("hot_url", "sealer replicator pruner"), ("archive_url", "archiver"), ("snapshot_url", "projector")],
)
async def test_init_and_every_writer_refuse_an_unsafe_store(rig, gcs, gcs_url, setting, services):
    log = await rig(**{setting: gcs_url})
    await log.project()
    gcs.inject(ignore_preconditions)
    with pytest.raises(UnsafeStore, match="ignores create-only writes"):
        await initialise(log.settings)
    for service in services.split():
        with pytest.raises(UnsafeStore):
            await log.start(service)


async def test_an_archive_that_first_answers_later_is_probed_before_it_is_used(rig, gcs, gcs_url):
    gcs.inject(denied)
    log = await rig(archive_url=gcs_url)
    await log.seal(execution("a"))
    await log.service("archiver")
    gcs.heal()
    gcs.inject(ignore_preconditions)
    with pytest.raises(UnsafeStore):
        await log.run("archiver")
    assert [list(blobs) for blobs in gcs.buckets.values()] == [[f"log/{MARKER_KEY}"]]
    gcs.heal()
    await log.settle()
    assert await log.history("a", "archive") == execution("a")


@pytest.mark.parametrize("late", [False, True])
async def test_an_unsafe_replica_stops_nothing_and_is_no_copy(rig, gcs, gcs_url, late):
    gcs.inject(denied if late else ignore_preconditions)
    log = await rig(replica_urls=f"{gcs_url}&domain=far")
    assert late or any("ignores create-only writes" in warning for warning in log.warnings)
    await log.seal(execution("a"))
    await log.run("replicator")
    gcs.heal()
    gcs.inject(ignore_preconditions)
    log.advance(0.01)
    assert (await log.run("replicator")).failed
    [error] = (await log.service("replicator")).worker.report()["replicas"].values()
    assert "ignores create-only writes" in error
    assert await log.facts("PartReplicated") == []
    assert await log.metric("replicator", "survives_node_loss") == 0
    assert await log.history("a") == execution("a")
