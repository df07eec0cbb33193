"""A second installation was restored beside the first, which goes on working and is then restored too."""

import pytest

from ebbtide.admin.restore import restore
from ebbtide.domain.events import shard_of
from tests.services.pipeline.governed import archive, confirm, ended, expired, young
from tests.support.rig import LONG_AGO, event, execution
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


@pytest.mark.parametrize("layout", ["per-execution", "packed"])
@pytest.mark.parametrize(("lost", "sent_again"), [(0, False), (1, False), (1, True)])
async def test_a_history_that_the_second_archived_short_is_served_whole_and_healed(
    rig, tmp_path, nats_url, layout, lost, sent_again
):
    at_once = dict.fromkeys(("prune_grace_secs", "prune_interval_secs", "archive_interval_secs"), 0.000001)
    log = await node(rig, tmp_path, policy_file=None, archive_layout=layout, **at_once)
    sent = execution("a", steps=3)
    for each in [*sent[:2], *[sent[lost]] * sent_again, sent[2]]:
        await log.seal([each])
    await work(log, "replicator", rounds=1)
    sorted((tmp_path / "replica" / "parts").rglob("*-seal-*.jsonl.zst"))[lost].unlink()
    async with beside(log, nats_url, accept_partial=True) as other:
        await work(other, "archiver", rounds=1)
        assert len(await other.facts("ExecutionArchived")) == 1
    await take_back(log)
    assert await log.history("a") == sent
    await work(log, rounds=4)
    assert not log.files("hot/parts/**/*-seal-*")
    assert await log.history("a") == sent


async def test_an_archived_event_that_is_still_in_the_tail_gets_no_second_number(rig, tmp_path, nats_url):
    """The restore meets the later event first, and no pack reaches as far as that."""
    at_once = dict.fromkeys(("prune_grace_secs", "prune_interval_secs", "archive_interval_secs"), 0.000001)
    log = await node(rig, tmp_path, policy_file=None, archive_layout="packed", **at_once)
    await log.seal([first := event("a", time=LONG_AGO, outcome="completed")])
    await work(log, "archiver", "pruner")
    assert (log.parts, (await log.bus.tails[0].state()).messages) == ([], 1)
    async with beside(log, nats_url, accept_partial=True):
        await log.seal([later := event("a", "later")])
    await log.close()
    await restore(log.settings, accept_partial=True)
    await log.reopen()
    await log.project()
    assert await log.history("a") == [first, later]
