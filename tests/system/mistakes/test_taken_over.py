"""A second installation was restored beside the first, which goes on working and is then restored too."""

import pytest

from ebbtide.admin.restore import restore
from ebbtide.domain.events import shard_of
from tests.services.pipeline.governed import archive, confirm, ended, expired, young
from tests.support.rig import event, execution
from tests.system.mistakes.backups import beside, node, work


async def take_back(log):
    await log.close()
    await restore(log.settings, accept_partial=False)
    await log.reopen()
    await log.project()


async def test_what_each_shard_sealed_meanwhile_is_renumbered(rig, tmp_path, nats_url):
    log = await node(rig, tmp_path, shard_count=2, policy_file=None)
    done, ids = ({shard_of(f"{kind}{n}", 2): f"{kind}{n}" for n in range(9)}.values() for kind in ("a", "b"))
    assert len(done) == len(ids) == 2
    await archive(log, *map(execution, done))
    async with beside(log, nats_url):
        await log.seal([each for name in ids for each in execution(name)])
    await take_back(log)
    assert [await log.history(name) for name in ids] == [execution(name) for name in ids]


async def test_a_new_history_is_not_called_expired_by_the_first(rig, tmp_path, nats_url):
    log = await node(rig, tmp_path)
    await archive(log, ended(log, "old"), young(log, 4))
    async with beside(log, nats_url) as other:
        await confirm(other)
        await work(other, "expirer", rounds=1)
        assert await expired(other) == {"old"}
    await log.append([again := event("old", "again")])
    assert (await log.get("old")).status_code == 503
    await take_back(log)
    assert await log.history("old") == [again]


@pytest.mark.parametrize("pruned_first", [True, False])
async def test_an_erasure_reaches_a_copy_from_before_the_restore(rig, tmp_path, nats_url, pruned_first):
    """If its part is pruned before the replicator has looked, no fact ever names the copy."""
    log = await node(rig, tmp_path, policy_file=None, prune_grace_secs=0.001)
    await log.seal(execution("secret") + execution("other"))
    await work(log, "replicator", rounds=1)
    async with beside(log, nats_url) as other:
        if pruned_first:
            await work(other, "archiver", "pruner")
        await other.command("expirer", "erase", execution_id="secret", reason="asked", by="ann")
        assert await work(other, rounds=5) == {}
        assert len(await other.facts("ErasureCompleted")) == 1
        assert await other.history("other") == execution("other")
