"""Reading holds, erasures and the audit trail over HTTP, a page at a time."""

import pytest

from ebbtide.archive import newest_entries
from ebbtide.archive.clean_ups import write_entry
from ebbtide.domain.times import DAY
from tests.services.pipeline.governed import audit
from tests.services.pipeline.traces import erase_all, hold
from tests.support.rig import event


async def every(log, path, field, **params):
    found, cursor = [], ""
    while cursor is not None:
        page = (await log.api.get(path, params=params | {"cursor": cursor})).raise_for_status().json()
        assert len(page[field]) <= params["limit"]
        found, cursor = found + page[field], page["next"]
    return found


@pytest.fixture
async def log(rig):
    log = await rig(expire_enabled=True)
    await log.seal([event(name) for name in "abcdef"])
    for name in "fed":
        await hold(log, name)
    await erase_all(log, ids=["a", "b", "c", "d"])
    await hold(log, "e", action="release")
    return log


async def test_pages_give_each_hold_and_each_line_of_the_trail_once(log, monkeypatch):
    archive = await (await log.service("expirer")).context.writer(log.settings.archive_url)
    for days in (-2, 0, 400):
        await write_entry(
            archive, log.clock.now() - days * DAY, [{"action": "clean_up", "execution_id": "b"}]
        )
    holds = (await log.api.get("/api/holds")).json()["holds"]
    assert await every(log, "/api/holds", "holds", limit=1) == holds
    assert [each["target"] for each in holds] == ["f", "d"]

    trail = (await audit(log))[::-1]
    assert len(trail) == 12
    for entries_in_a_page, limit in (200, 100), (200, 2), (1, 1), (2, 100):
        monkeypatch.setattr(newest_entries, "_ENTRIES_IN_A_PAGE", entries_in_a_page)
        assert await every(log, "/api/audit", "entries", limit=limit) == trail

    async def actions(**filters):
        return [line["action"] for line in await every(log, "/api/audit", "entries", limit=2, **filters)]

    assert await actions(execution_id="e") == ["release", "hold"]
    assert await actions(action="erasure", execution_id="b") == ["erasure"]
    request_id = next(line["request_id"] for line in trail if "request_id" in line)
    assert await actions(request_id=request_id) == [*["erasure"] * 3, "erasure_skipped", "erasure_requested"]
    for path in "/api/holds", "/api/audit":
        assert (await log.api.get(path, params={"cursor": "WyIuLi8iLDBd"})).status_code == 400


async def test_damage_to_the_trail_shows_and_a_token_that_reads_it_can_not_erase(log):
    log.files("archive/audit/*/*")[1].write_text("rot")
    lines = await every(log, "/api/audit", "entries", limit=100, action="hold")
    assert [line["action"] for line in lines] == ["hold", "unreadable", "hold"]

    await log.restart("api", api_tokens="l:list+read,a:audit,g:govern")
    for path in "/api/audit", "/api/erasures":
        answers = [await log.api.get(path, headers={"Authorization": f"Bearer {each}"}) for each in "lag"]
        assert [answer.status_code for answer in answers] == [403, 200, 200]
    auditor = {"Authorization": "Bearer a"}
    for path in "/api/erasures", "/api/holds/release":
        assert (await log.api.post(path, json={}, headers=auditor)).status_code == 403

    (log.folder / "archive/ebbtide.json").unlink()
    assert (await log.api.get("/api/audit", headers=auditor)).json()["error"] == "store_unmarked"
