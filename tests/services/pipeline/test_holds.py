import json

import pytest

from ebbtide.bus.stream import StreamFull
from ebbtide.domain.errors import EbbtideError
from ebbtide.stores.base import StoreError
from tests.services.pipeline.governed import (
    archive,
    audit,
    confirm,
    ended,
    expired,
    governed,
    hold,
    overdue,
    scheduled_pass,
    with_segments,
    young,
)


async def holds(log):
    return (await log.api.get("/api/holds")).json()["holds"]


def trail(log):
    return [
        json.loads(line) for path in log.files("archive/audit/*/*") for line in path.read_bytes().splitlines()
    ]


@pytest.mark.parametrize(("on", "target"), [("execution", "a"), ("workflow", "billing/*")])
async def test_a_hold_beats_policy_and_erasure_until_it_is_released(rig, tmp_path, on, target):
    log = await governed(rig, tmp_path)
    await hold(log, target, on)
    await archive(
        log,
        ended(log, "a", workflow="billing/eu", parent_id="p"),
        ended(log, "p"),
        ended(log, "b", workflow="billing"),
    )
    (shown,) = (await log.get("a", "")).json()["holds"]
    assert [shown] == await holds(log)
    assert shown == {
        "on": on,
        "target": target,
        "reason": "case 7",
        "by": "ann",
        "placed_at": shown["placed_at"],
    }
    assert (await log.get("b", "")).json()["holds"] == []
    with pytest.raises(EbbtideError, match="case 7"):
        await log.command("expirer", "erase", execution_id="a", reason="asked", by="bob")
    await confirm(log)
    await log.settle("expirer")
    assert with_segments(log) == {"a", "p"}
    assert (await overdue(log, "held"), await overdue(log, "referenced")) == (1, 1)

    await hold(log, target, on, "release")
    await confirm(log)
    await log.settle("expirer")
    assert (with_segments(log), await holds(log), await overdue(log, "held")) == (set(), [], 0)
    assert [entry["action"] for entry in await audit(log, target=target)][:2] == ["hold", "release"]
    with pytest.raises(EbbtideError, match="there is no hold"):
        await hold(log, target, on, "release")
    with pytest.raises(EbbtideError, match="was expired"):
        await hold(log, "a")


async def test_a_hold_is_confirmed_only_once_it_is_in_the_archive(rig, tmp_path):
    log = await governed(rig, tmp_path)
    log.fail(StreamFull("full"), times=1, service="expirer", method="append")
    with pytest.raises(StreamFull):
        await hold(log, "a")
    assert await holds(log) == []
    log.fail(StoreError("down"), service="expirer", containing="audit/")
    with pytest.raises(EbbtideError, match="not durable yet"):
        await hold(log, "a")
    assert trail(log) == []
    log.hooks.clear()
    await log.restart("expirer")
    await log.run("expirer")
    await hold(log, "b")
    assert [(line["execution_id"], line["by"], line["reason"]) for line in trail(log)] == [
        (name, "ann", "case 7") for name in "ab"
    ]


async def test_with_expiry_off_holds_and_plans_work_and_nothing_is_removed(rig, tmp_path):
    log = await governed(rig, tmp_path, expire_enabled=False)
    await archive(log, ended(log, "a"), ended(log, "b"), young(log, 3))
    await hold(log, "a")
    assert len(trail(log)) == 1
    (rule, _) = (await log.command("expirer", "policy-plan"))["rules"]
    assert (rule["expire"], rule["stay"]) == (1, {"held": 1, "not_due": 3})
    await scheduled_pass(log)
    with pytest.raises(EbbtideError, match="EBBTIDE_EXPIRE_ENABLED"):
        await confirm(log)
    assert (await expired(log), len(with_segments(log))) == (set(), 5)
    assert await log.metric("expirer", "removed_total", cause="expired") == await overdue(log, "held") == 0


async def test_a_hold_from_another_expirer_just_before_the_commit_cancels_an_expiry(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "a"), ended(log, "b"))
    place = (await log.start("expirer")).worker.commands()["hold-place"]

    async def hold_first(call):
        await place({"on": "execution", "target": "a", "reason": "case 7", "by": "bob"})
        return await call.proceed()

    log.hook(hold_first, times=1, service="expirer", method="append", containing="commits")
    await confirm(log)
    await log.settle("expirer")
    assert with_segments(log) == {"a"}
