"""Holds that add up, and holds that choose by a label, a date or an ancestor."""

import sqlite3
from contextlib import closing

import pytest

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.holds import Cover
from ebbtide.domain.times import DAY, format_time
from ebbtide_expirer.decisions import Decisions
from tests.services.pipeline.governed import archive, audit, confirm, ended, expired, governed, overdue
from tests.services.pipeline.volume import with_replica
from tests.support.rig import event

OF_A = {"labels": {"customer": "A"}}


async def place(log, on, target, **more):
    return await log.command(
        "expirer", "hold-place", on=on, target=target, **{"reason": "r", "by": "ann"} | more
    )


async def release(log, **order):
    return await log.command("expirer", "hold-release", **{"reason": "over", "by": "ann"} | order)


async def erase(log, key):
    return await log.command("expirer", "erase", execution_id=key, reason="asked", by="eve")


async def refuses_to_erase(log, *keys, naming="forbids it"):
    for key in keys:
        with pytest.raises(EbbtideError, match=naming):
            await erase(log, key)


async def listed(log, held):
    page = (await log.api.get("/api/executions", params={"held": held})).json()["executions"]
    assert all(bool(each["holds"]) == held for each in page)
    return {each["execution_id"] for each in page}


def forget(log, *statements):
    with closing(sqlite3.connect(log.folder / "views.db")) as views, views:
        for statement in statements:
            assert views.execute(statement).rowcount


async def test_holds_add_up_and_no_order_ends_anothers_silently(rig, tmp_path):
    log, on_a = await governed(rig, tmp_path), {"on": "execution", "target": "a"}
    await archive(log, ended(log, "a"))
    orders = [{}, {}, {"by": "bob"}, {"name": "tax"}, {"name": "tax", "reason": "again"}]
    names = [(await place(log, *on_a.values(), **order))["hold"].get("name") for order in orders]
    assert names == [None, None, "unnamed-2", "tax", "tax"]
    await place(log, "label", "k:v", name="tax")
    with pytest.raises(EbbtideError, match="another name"):
        await place(log, *on_a.values(), name="tax", by="bob")
    with pytest.raises(EbbtideError, match=r"'unnamed', by ann.*'unnamed-2', by bob.*'tax'"):
        await release(log, **on_a, by="cat")

    answer = await release(log, **on_a, by="bob")
    assert [each["by"] for each in answer["released"]] == ["bob"]
    assert (answer["warnings"], len(answer["notes"])) == ([], 2)
    await release(log, **on_a)
    with pytest.raises(EbbtideError, match="say with a name"):
        await release(log, **on_a)
    await refuses_to_erase(log, "a", naming="named 'tax'")
    await place(log, *on_a.values())
    assert len((await release(log, name="tax"))["released"]) == 2
    assert [each["action"] for each in await audit(log, target="tax")] == 3 * ["hold"] + 2 * ["release"]
    await refuses_to_erase(log, "a")
    assert "placed by ann" in (await release(log, **on_a, by="cat"))["warnings"][0]
    await erase(log, "a")

    for order, fault in [
        ({"on": "label", "target": "customer=A"}, "key:value"),
        ({"on": "label", "target": "k:v", "from": "2025", "to": "2024"}, "`from` is beyond `to`"),
        ({"on": "label", "target": "k:v", "to": ""}, "`to` is empty"),
        ({"on": "label", "target": "k:v", "form": "2025"}, "unknown field `form`"),
        ({"on": "label", "target": "k:v", "name": "unnamed-3"}, "is kept for"),
        ({"on": "execution", "target": "b", "from": "2025"}, "takes no dates"),
    ]:
        with pytest.raises(UsageError, match=fault):
            await place(log, **order)
    with pytest.raises(UsageError, match="say what the hold is on"):
        await release(log)
    assert (await log.api.get("/api/holds")).json()["holds"] == []


@pytest.mark.parametrize("layout", ["per-execution", "packed"])
async def test_a_label_holds_within_its_limits_in_every_tier_whatever_the_views_say(rig, tmp_path, layout):
    log = await governed(rig, tmp_path, archive_layout=layout, archive_interval_secs=0.000001)
    billing = OF_A | {"workflow": "billing/eu"}
    await archive(
        log,
        ended(log, "archived", **billing),
        ended(log, "child", parent_id="archived"),
        ended(log, "grandchild", parent_id="child"),
        ended(log, "too-early", 300, **billing),
        ended(log, "other-workflow", **OF_A, workflow="mail"),
        ended(log, "other-customer", labels={"customer": "B"}, workflow="billing/eu"),
    )
    await log.seal([event("sealed", **billing), event("split", **OF_A)])
    await log.append([event("unsealed", **billing), event("split", workflow="billing/us")])
    since = {"from": format_time(log.clock.now() - 200 * DAY)[:10]}
    answer = await place(log, "label", "customer:A", workflow="billing/*", descendants=True, **since)
    assert (answer["covers"], answer["warnings"]) == (6, [])
    assert await listed(log, True) == {"archived", "child", "grandchild", "sealed"}
    assert await listed(log, False) == {"too-early", "other-workflow", "other-customer", "split"}
    assert (await log.get("unsealed", "")).json()["holds"] == [answer["hold"]]
    await log.append([event("future", **billing), event("task", parent_id="sealed")])
    (rule, _) = (await log.command("expirer", "policy-plan"))["rules"]
    assert (rule["expire"], rule["stay"]["held"]) == (3, 3)

    forget(
        log,
        *(f"DELETE FROM {table}" for table in ("holds", "labels", "pointers", "extents")),
        "UPDATE executions SET parent_id = NULL, workflow = NULL,"
        " summary = json_object('started_at', started_at, 'last_received_at', last_received_at)",
    )
    await refuses_to_erase(log, "archived", "grandchild", "sealed", "split", "unsealed", "future", "task")
    await confirm(log)
    assert await expired(log) == {"too-early", "other-workflow", "other-customer"}
    await release(log, on="label", target="customer:A")
    await erase(log, "grandchild")


async def test_a_hold_warns_if_it_matches_nothing_and_an_erasure_if_an_ancestor_is_held(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await archive(log, ended(log, "dag", workflow="etl"), ended(log, "task", parent_id="dag", **OF_A))
    await log.append([event("step", parent_id="task")])
    assert (await place(log, "execution", "dag"))["covers"] == 1
    assert "descends from 'dag'" in (await erase(log, "step"))["notes"][0]
    for on, target in ("workflow", "elt"), ("label", "customer:a"):
        answer = await place(log, on, target)
        assert (answer["covers"], target in answer["warnings"][0]) == (0, True)
    assert (await place(log, "workflow", "e?l", descendants=True))["covers"] == 2
    counted = (await log.api.get("/api/holds", params={"count": True})).json()["holds"]
    assert [each["covers"] for each in counted] == [1, 0, 0, 2]
    await confirm(log)
    assert (await expired(log), await overdue(log, "held")) == (set(), 2)

    (manifest,) = log.files("archive/execution_id=task/manifest.json")
    await release(log, on="workflow", target="e?l")
    manifest.write_bytes(b"rot")
    await refuses_to_erase(log, "task", naming="can't be told.*manifest.json")


async def test_the_last_look_finds_a_held_label_in_an_evicted_part(rig, tmp_path, monkeypatch):
    log = await with_replica(rig, tmp_path, hot_target_bytes=1, expire_enabled=True)
    await log.seal([event("a", **OF_A)])
    await log.service("pruner")
    log.advance(1)
    await log.settle()
    assert log.parts == []
    await place(log, "label", "customer:A")

    async def overlooking(self, ids, **_):
        return dict.fromkeys(ids, Cover())

    monkeypatch.setattr(Decisions, "covers", overlooking)
    await refuses_to_erase(log, "a", naming="in spite of the hold on label 'customer:A'")
    assert log.files("archive/execution_id=*/*") == []


async def test_quarantine_keeps_the_lines_of_a_held_execution(rig, tmp_path):
    log = await governed(rig, tmp_path)
    await log.append([event("a", **OF_A)])
    await log.bus.tails[0].append(log.bus.names.events(0), b'{"execution_id":"a"}\n{"execution_id":"b"}')
    await log.seal()
    await place(log, "label", "customer:A")
    entries = (await log.command("pruner", "quarantine-list"))["entries"]
    with pytest.raises(EbbtideError, match=r"1 of the lines .* a hold on label 'customer:A'"):
        await log.command(
            "pruner", "quarantine-remove", key=entries[0]["key"], ids=[e["id"] for e in entries]
        )
    assert (await log.command("pruner", "quarantine-list"))["entries"] == entries[:1]
