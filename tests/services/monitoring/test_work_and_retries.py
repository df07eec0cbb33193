from contextlib import nullcontext

import pytest

from ebbtide.stores.backend import Transient
from ebbtide.stores.base import StoreError
from ebbtide.stores.retry import Retry
from ebbtide.telemetry.metrics import Metrics
from tests.support.rig import execution


@pytest.mark.parametrize(
    ("errors", "result", "retried", "whole", "wasted"),
    [
        ([None], "ok", "false", 1, 0),
        ([Transient, Transient, None], "ok", "true", 33, 32),
        ([Transient, Transient, Transient], "failed", "true", 33, 33),
        ([Transient, StoreError], "failed", "true", 12, 12),
        ([StoreError], "failed", "false", 1, 1),
    ],
)
async def test_attempts_and_waits_are_accounted_for(errors, result, retried, whole, wasted):
    metrics, now, left = Metrics("test"), 0, iter(errors)

    async def sleep(seconds):
        nonlocal now
        now += seconds

    async def attempt():
        await sleep(1)
        if error := next(left):
            raise error("down")

    def value(name, **labels):
        return metrics.registry.get_sample_value(f"ebbtide_store_{name}", labels | {"store": "s3://a"})

    retry = Retry(max_attempts=3, first_wait_seconds=10, random=lambda: 1, sleep=sleep, seconds=lambda: now)
    with pytest.raises(errors[-1]) if errors[-1] else nullcontext():
        await retry.run(attempt, metrics.stores.retry_cost("s3://a"))

    assert value("attempt_seconds_sum", result="ok") == errors.count(None)
    assert value("attempt_seconds_sum", result="failed") == len(errors) - errors.count(None)
    assert value("request_seconds_count", result=result, retried=retried) == 1
    assert value("request_seconds_sum", result=result, retried=retried) == whole
    assert value("wasted_seconds_total") == wasted


@pytest.mark.parametrize("fails", [False, True])
def test_gauges_of_work_in_progress_vanish_when_it_ends(fails):
    metrics = Metrics("test")

    def value(name):
        return metrics.registry.get_sample_value(f"ebbtide_{name}", {"stage": "archive"})

    with pytest.raises(StoreError) if fails else nullcontext(), metrics.activity.stage("archive", 5) as stage:
        stage.done = 2
        assert value("work_remaining") == 3
        assert value("work_in_progress_seconds") is not None
        if fails:
            raise StoreError("down")
    assert value("work_remaining") is value("work_in_progress_seconds") is None
    assert value("stage_seconds_count") == 1


async def test_failed_requests_are_counted_against_the_store_that_failed(rig, tmp_path):
    (tmp_path / "dead").write_text("not a folder")
    log = await rig(replica_urls=tmp_path / "dead")
    await log.seal(execution("a"))
    await log.run("replicator")
    failed = [
        await log.metric("replicator", "store_attempt_seconds_count", store=url.name, result="failed")
        for url in (log.settings.hot_url, *log.settings.replica_urls)
    ]
    assert failed[0] == 0 < failed[1]
