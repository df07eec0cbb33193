import asyncio

import pytest

from tests.support.rig import event
from tests.system.limits.capped import MIB, Capped, needs_proc


@needs_proc
@pytest.mark.slow
async def test_pages_end_at_their_limits_and_many_at_once_stay_under_the_cap(rig):
    log = await rig()
    await log.seal([event("wide", body="x" * MIB)] * 10 + [event("long")] * 10_001)
    await log.seal([event(f"e{n}") for n in range(999)])
    with Capped.run("api", {name: value for name, value in log.given.items() if value is not None}) as api:
        for path, name, onward, sizes in (
            ("/api/executions/wide/events", "records", "after", [8, 2]),
            ("/api/executions/long/events", "records", "after", [10_000, 1]),
            ("/api/executions", "executions", "cursor", [1000, 1]),
        ):
            first = api.http.get(path, params={"limit": 10**9}).json()
            second = api.http.get(path, params={onward: first["next"]}).json()
            assert ([len(first[name]), len(second[name])], second["next"]) == (sizes, None)
        paths = ["/api/executions/wide/events"] * 48 + ["/api/executions/e1/events"] * 24
        statuses = [status for status, _ in await asyncio.gather(*(api.ask(path=path) for path in paths))]
        assert {200} <= set(statuses[:48]) <= {200, 503}
        assert set(statuses[48:]) == {200}
        api.check_memory()


async def test_a_summary_keeps_the_first_refs_and_labels_and_a_page_of_them_ends_early(rig, monkeypatch):
    monkeypatch.setattr("ebbtide_api.search.SMALL_BYTES", 10_000)
    monkeypatch.setattr("ebbtide_api.search.PAGE_BYTES", 30_000)
    log = await rig()
    refs = [f"{n:05}" for n in range(4001)]
    labels = [{f"k{n}-{key}": "v" for key in range(16)} for n in range(5)]
    for name in "abc":
        await log.seal([event(name, refs=refs[n * 1000 :][:1000], labels=labels[n]) for n in range(5)])
    first = (await log.api.get("/api/executions")).json()
    second = (await log.api.get("/api/executions", params={"cursor": first["next"]})).json()
    assert [[e["execution_id"] for e in page["executions"]] for page in (first, second)] == [
        ["c", "b"],
        ["a"],
    ]
    assert second["executions"][0]["refs"] == refs[:4000]
    assert len(second["executions"][0]["labels"]) == 64
    assert [ref for each in await log.history("a") for ref in each["refs"]] == refs
