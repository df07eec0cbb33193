"""Holds and erasures over HTTP, and from the client."""

from functools import partial

import pytest

from ebbtide import AsyncClient, NotFound, Rejected, Unavailable, UsageError
from ebbtide.bus.commands import answer
from ebbtide.domain.certificates import TrailIncomplete, certify
from ebbtide.runtime.http import Front, serving
from ebbtide.views.database import ViewsUnavailable
from ebbtide_api import orders
from tests.services.pipeline.governed import audit
from tests.services.pipeline.traces import assert_gone, finish
from tests.support.ports import free_port
from tests.support.rig import execution

TOKENS = "s3cret-old:ingest+read+list:ops,s3cret-g:govern:legal"
OLD, GOVERN = ({"Authorization": f"Bearer s3cret-{which}"} for which in ("old", "g"))
ORDERS = {
    "/api/holds": {"on": "execution", "target": "a", "reason": "a suit"},
    "/api/holds/release": {"on": "execution", "target": "a", "reason": "settled"},
    "/api/erasures": {"execution_ids": ["a"], "reason": "asked to"},
}


async def answer_commands(log):
    for service in ("expirer", "sealer"):
        for name, handler in (await log.service(service)).worker.commands().items():
            log.connection.subscribe(log.bus.names.command(name), partial(answer, handler), service)
    await log.connection.broker.start()
    await log.connection.client.flush()


async def test_only_a_token_with_the_scope_gives_orders_and_a_doubtful_one_erases_nothing(rig):
    log = await rig(expire_enabled=True)
    await log.seal(execution("a", kind="job"))
    await answer_commands(log)
    for path, order in ORDERS.items():
        refused = await log.api.post(path, json=order)
        assert (refused.status_code, "govern" in refused.json()["detail"]) == (403, True)
    await log.restart("api", api_tokens=TOKENS)
    for path, order in ORDERS.items():
        assert (await log.api.post(path, json=order)).status_code == 401
        assert (await log.api.post(path, json=order, headers=OLD)).status_code == 403
    assert (await log.api.get("/api/erasures", headers=OLD)).status_code == 403
    assert (await log.api.get("/api/executions/a", headers=GOVERN)).status_code == 403

    sure = {"reason": "asked to", "expect": 1}
    for order, why in (
        (sure, "either ids or filters"),
        (sure | {"filters": {"kind": "job"}, "dryrun": True}, "unknown field `dryrun`"),
        (sure | {"filters": {"kind": "job", "label": []}}, "empty list"),
        (sure | {"filters": {"kind": "job", "label": None}}, "got `null`"),
        (sure | {"filters": {"kind": "job", "customer": "b"}}, "no parameter 'customer'"),
        ({"filters": {"kind": "job"}, "reason": "asked to"}, "need `expect`"),
        ({"execution_ids": ["a"]}, "`reason`"),
    ):
        refused = await log.api.post("/api/erasures", json=order, headers=GOVERN)
        assert (refused.status_code, why in refused.json()["detail"]) == (400, True), refused.text
    assert await log.facts("ErasureRequested") == await log.facts("HoldPlaced") == []


async def test_the_client_holds_one_customer_erases_another_and_the_trail_certifies_it(rig):
    log, port = await rig(expire_enabled=True), free_port()
    await log.append(
        execution("a1", labels={"customer": "acme"})
        + execution("b1", labels={"customer": "bolt"})
        + execution("b2", labels={"customer": "bolt"})
    )
    await log.project()
    await log.restart("api", api_tokens=TOKENS)
    api, bolt = await log.service("api"), {"labels": {"customer": "bolt"}, "reason": "request 9"}
    front = Front(api.context.metrics.registry, not_ready=lambda: None, app=api.worker.http_app())
    async with (
        serving(front, "127.0.0.1", port),
        AsyncClient(api_url=f"http://127.0.0.1:{port}", token="s3cret-g") as client,
    ):
        with pytest.raises(Unavailable, match="the expirer is not running"):
            await client.place_hold(label="customer:acme", reason="case 7")
        await answer_commands(log)
        placed = await client.place_hold(label="customer:acme", name="case-7", reason="case 7", by="ann")
        assert (placed["covers"], placed["hold"]["by"]) == (1, "ann (token legal)")
        await client.place_hold(execution_id="b2", reason="case 8")
        assert [each["obstacle"] for each in (await client.erase("a1", reason="no"))["skipped"]] == ["held"]
        plan = await client.erase(**bolt, dry_run=True)
        assert (plan["execution_ids"], plan["request"]) == (["b1"], None)
        with pytest.raises(Rejected, match="would erase 1, and not the 2"):
            await client.erase(**bolt, expect=2)
        with pytest.raises(UsageError, match="`workflow` is empty"):
            await client.erase(**bolt, workflow=None, expect=1)

        request = (await client.erase(**bolt, expect=1))["request"]

        assert (request["state"], request["erased"], request["skipped"]) == ("removing", 1, 1)
        early = certify(request, await audit(log, request_id=request["request_id"]))
        assert (early["complete"], early["confirmed_clean"]) == (False, {})
        assert early["remaining"]["archive"]["executions"] == 1
        log.api.headers.update(OLD)
        await assert_gone(log, "b1")
        await finish(log)
        done = await client.erasure(request["request_id"])
        assert ([each async for each in client.erasures()], done["state"]) == ([done], "complete")
        assert len((await client.release_hold(name="case-7", reason="settled"))["released"]) == 1
        with pytest.raises(NotFound):
            await client.erasure("none")

    lines = await audit(log, request_id=done["request_id"])
    certificate = certify(done, lines)
    assert (certificate["by"], certificate["completed_at"]) == ("token legal", done["completed_at"])
    assert [each["execution_id"] for each in certificate["erased"] + certificate["skipped"]] == ["b1", "b2"]
    assert {"tail", "parts", "archive"} <= certificate["confirmed_clean"].keys()
    assert "bolt" not in repr(certificate)
    for lost in ("erasure", "erasure_completed"):
        with pytest.raises(TrailIncomplete):
            certify(done, [line for line in lines if line["action"] != lost])
    for which, found in (
        ({"label": "customer:bolt"}, 1),
        ({"label": "customer:b"}, 0),
        ({"request_id": "b1"}, 1),
    ):
        assert (await log.command("expirer", "erasures", **which))["erasures"] == [done] * found


async def test_the_caller_learns_an_erasures_id_though_the_views_fail_just_then(rig, monkeypatch):
    def fail(connection, request_id):
        raise ViewsUnavailable("they are down")

    log = await rig(expire_enabled=True)
    await log.seal(execution("a"))
    await answer_commands(log)
    await log.restart("api", api_tokens=TOKENS)
    monkeypatch.setattr(orders, "describe_request", fail)
    given = await log.api.post("/api/erasures", json=ORDERS["/api/erasures"], headers=GOVERN)
    (recorded,) = (await log.command("expirer", "erasures"))["erasures"]
    assert (given.status_code, given.json()["request_id"]) == (202, recorded["request_id"])
