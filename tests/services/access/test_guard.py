"""Who gets through to ingest's and the api's routes."""

import asyncio
import logging

import httpx
from click.testing import CliRunner

from ebbtide.cli import context
from ebbtide.cli.main import main
from ebbtide.config.settings import load_settings
from ebbtide.runtime.http import Front, serving
from ebbtide.web.app import new_app
from ebbtide.web.guard import Guard
from ebbtide.web.scopes import scopes_needed
from tests.support.ports import free_port
from tests.support.rig import event, execution

TOKENS = "s3cret-i:ingest:engine,s3cret-r:read:support,s3cret-l:list:board,s3cret-all:ingest+read+list:ops"
OPENED_BY = {
    "/api/executions/a%2Fb": {"r"},
    "/api/executions/a%2Fb/events": {"r"},
    "/api/archive/executions/a%2Fb": {"r"},
    "/api/archive/objects/a%2Fb": {"r"},
    "/api/why/a%2Fb": set(),
    "/api/executions": {"l"},
    "/api/count": {"l"},
    "/api/download": {"l"},
    "/api/stats": {"l"},
    "/api/archive/executions?date=2020-01-01": {"l"},
    "/api/status": {"l"},
    "/api/parts": {"l"},
    "/api/holds": {"l"},
    "/api/workflows": {"l"},
    "/api/lifecycle": {"l"},
}


def bearer(which):
    return {"Authorization": f"Bearer s3cret-{which}"}


async def test_each_route_opens_to_its_scope_alone_and_the_log_names_the_token(rig, caplog):
    log = await rig()
    await log.seal(execution("a/b"))
    await log.run("archiver")
    await log.restart("api", "ingest", api_tokens=TOKENS)
    (await log.service("api")).context.stopping.set()  # Or the stream of facts would never end.
    caplog.set_level(logging.INFO)

    for path, opened_by in OPENED_BY.items():
        for headers in ({}, bearer("wrong"), {"Authorization": "Basic s3cret-all"}):
            refused = await log.api.get(path, headers=headers)
            assert (refused.status_code, refused.json()["error"]) == (401, "unauthorized")
            assert refused.headers["WWW-Authenticate"].startswith("Bearer")
        for which in ("i", "r", "l", "all"):
            answer = await log.api.get(path, headers=bearer(which))
            assert answer.status_code == (200 if which in {*opened_by, "all"} else 403), (path, which)
            assert "s3cret" not in answer.text
    for headers, status in (({}, 401), (bearer("r"), 403), (bearer("l"), 403), (bearer("i"), 200)):
        answer = await log.ingest.post("/api/events", json=event("new"), headers=headers)
        assert answer.status_code == status
    assert len((await log.api.get("/api/executions/new/events", headers=bearer("r"))).json()["records"]) == 1
    for path in ("/", "/openapi.json"):
        assert (await log.api.get(path)).status_code == 200
    assert (await log.api.get("/api/status?token=s3cret-all")).status_code == 401
    assert (await log.api.get("/nowhere")).status_code == 401
    assert (await log.api.get("/nowhere", headers=bearer("i"))).status_code == 404

    lines = "\n".join(r.getMessage() for r in caplog.records if r.name.startswith("ebbtide"))
    assert "GET /api/executions/a%2Fb 200 token=support" in lines
    assert "POST /api/events 403 token=board" in lines
    assert "GET /api/status 401 token=-" in lines
    assert "s3cret" not in lines


async def test_every_documented_route_has_a_scope(rig):
    log = await rig()
    for client in (log.api, log.ingest):
        for path, methods in (await client.get("/openapi.json")).json()["paths"].items():
            for method in map(str.upper, methods):
                assert scopes_needed(method, path) or scopes_needed(method, path.replace("}", ":path}")), path


async def test_a_route_that_was_given_no_scope_opens_to_no_token():
    app = new_app("later")
    app.get("/api/executions/{execution_id}/secrets")(lambda: "secrets")
    guard = Guard(app, load_settings({"EBBTIDE_API_TOKENS": TOKENS}))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(guard), base_url="http://127.0.0.1") as client:
        assert (await client.get("/api/executions/a/secrets")).status_code == 401
        assert (await client.get("/api/executions/a/secrets", headers=bearer("all"))).status_code == 403


async def test_foreign_hosts_and_origins_are_refused_only_without_tokens(rig):
    log = await rig()
    foreign = [{"Host": host} for host in ("site.example", "127.0.0.1.site.example", "localhost:1@a", "[")]
    foreign += [{"Origin": origin} for origin in ("http://site.example", "null", "http://127.0.0.1:3000")]
    for headers in foreign:
        for answer in (
            await log.api.get("/api/holds", headers=headers),
            await log.ingest.post("/api/events", json=event("a"), headers=headers),
        ):
            assert (answer.status_code, answer.json()["error"]) == (403, f"foreign_{min(headers).lower()}")
    assert (await log.get("a")).status_code == 404
    for host in ("localhost:8420", "[::1]:8420", "127.0.0.1"):
        answer = await log.api.get("/", headers={"Host": host, "Origin": f"http://{host}"})
        assert answer.status_code == 200

    await log.restart("api", api_tokens=TOKENS)
    await log.project()
    assert (await log.api.get("/api/holds", headers=bearer("l") | foreign[0])).status_code == 200


async def test_commands_send_the_token_and_probes_need_none(rig):
    log = await rig(api_tokens=TOKENS)
    await log.project()
    api, port = await log.service("api"), free_port()
    front = Front(api.context.metrics.registry, not_ready=lambda: None, app=api.worker.http_app())

    def ls(token):
        context.settings.cache_clear()
        try:
            env = {"EBBTIDE_API_URL": f"http://127.0.0.1:{port}", "EBBTIDE_TOKEN": token}
            return CliRunner().invoke(main, ["ls"], env=env)
        finally:
            context.settings.cache_clear()

    async with serving(front, "127.0.0.1", port), httpx.AsyncClient(trust_env=False) as client:
        for path in ("healthz", "readyz", "metrics"):
            assert (await client.get(f"http://127.0.0.1:{port}/{path}")).status_code == 200
        assert (await asyncio.to_thread(ls, "s3cret-l")).exit_code == 0
        for token in (None, "s3cret-r"):
            refused = await asyncio.to_thread(ls, token)
            assert refused.exit_code == 1
            assert "EBBTIDE_TOKEN" in refused.output and "s3cret" not in refused.output
