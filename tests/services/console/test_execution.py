"""An execution's page."""

import base64
import json
import pickle
from datetime import UTC, datetime

import pytest

from tests.services.console.runs import checkout
from tests.services.pipeline.traces import erase, hold, marked
from tests.support.rig import LONG_AGO, event, execution

START = datetime(2020, 3, 4, 12, tzinfo=UTC)
STEPS = "#timeline [role=listitem] .name"
BODY = (
    '{"z":9007199254740993, "10":0.1000000000000000000001,"2":[12.50,1E400,-0],'
    r'"z":"\u00e9\"body\": <b>","body":{}}'
)


async def post(log, key, body, **fields):
    head = json.dumps(event(key, **fields))[:-1]
    (await log.ingest.post("/api/events", content=f'{head},"body":{body}}}')).raise_for_status()


async def test_a_failed_run_tells_why_and_leads_to_its_steps_relatives_and_retention(rig, visit, tmp_path):
    (tmp_path / "policy.yaml").write_text("rules: [{name: long, expire_when: {older_than_days: 36500}}]")
    log = await rig(expire_enabled=True, policy_file=tmp_path / "policy.yaml")
    await log.seal(
        checkout("order", START, "failed", child="check", labels={"region": "eu"}, refs=["prices"])
    )
    await log.seal(checkout("check", START, parent_id="order"))
    await log.settle()
    await hold(log, "order")
    page = await visit(log, "executions/order")

    await page.lists("#failure .message", ["activity error", "Caused by: card declined: insufficient funds"])
    await page.shows("#outcome", "Duration7.22 sStarted2020-03-04 12:00:00 UTC")
    await page.lists(
        STEPS,
        ["Started", "fraud-check", "ValidateCart", "ReserveStock", "CalculateTax", "ChargeCard", "Failed"],
    )
    await page.shows("#timeline [data-tone=failed]", "attempt 3failed 3.12 s")
    await page.shows("#input", '"cart": "c-20418"')
    await page.shows("#storage", "Read fromThe archive")
    await page.shows("#retention .hold", "a suit")
    await page.shows("#retention", "Not while it is held")
    assert await page.texts("#labels .label") == ["region:eu"]
    await page.shows("#related a[href='#/executions/prices']")

    await page.click("#timeline a", "ChargeCard")
    await page.shows("#event h3", "ActivityTaskFailed")
    await page.press("ArrowUp")
    await page.shows("#event h3", "ActivityTaskStarted")
    await page.press("Home")
    await page.shows("#event h3", "WorkflowExecutionStarted")
    await page.click("#only")
    await page.lists(".event .type", ["ActivityTaskFailed", "WorkflowExecutionFailed"])
    await page.click("#only")
    await page.type("[name=find]", " CART : c-20418")
    await page.shows("#event-count", "1 of 17 events")
    await page.shows(".payload mark", "c-20418")
    await page.choose("[name=type]", "ActivityTaskScheduled")
    await page.shows("#events", "No event matches")
    await page.type("[name=find]", "stock")
    await page.until("location.hash.includes('find=stock')")
    await page.reload()
    await page.lists(".event .what", ["ActivityTaskScheduled ReserveStock"])

    await page.click("#related li a", "check")
    await page.shows("#retention", "Expires2120-02-09 12:00:06 UTC")
    await page.shows("#result", "r-77310")
    await page.click("#related a", "order")
    await page.shows("h1", "order")


@pytest.mark.slow
async def test_steps_and_failures_are_found_in_what_each_engine_writes(rig, visit):
    def ended(body=None, event_type="ebbtide.finished"):
        return (event_type, body, {"outcome": "failed"})

    task = {
        "task_id": "load",
        "map_index": 2,
        "start_date": LONG_AGO,
        "end_date": "2020-01-01T00:01:30+00:00",
    }
    dagster = json.dumps({"dagster_event": {"event_specific_data": {"error": {"message": "no table"}}}})
    pickled = base64.b64encode(pickle.dumps(ValueError("refusé"))).decode()
    cases = {
        "airflow": (
            [("xcom", {}), ("task_instance", task | {"state": "failed"}), ended()],
            "load [2] failed 1 min 30 s",
            "The step load [2] failed",
        ),
        "prefect": (
            [
                ("task_run", {"name": "fetch", "state_type": "COMPLETED"}),
                ("flow_run_state", {"type": "FAILED", "message": "no disk"}),
                ended(),
            ],
            "fetch completed",
            "no disk",
        ),
        "dbos": (
            [("operation_outputs", {"function_name": "pay", "error": pickled}), ended()],
            "pay failed",
            "ValueError: refusé",
        ),
        "dagster": (
            [
                ("event_logs", {"step_key": "sum", "dagster_event_type": "STEP_FAILURE", "event": dagster}),
                ended(),
            ],
            "sum failed",
            "no table",
        ),
        "lineage": (
            [("START", {}), ended({"run": {"facets": {"errorMessage": {"message": "OOM"}}}}, "FAIL")],
            "FAIL failed",
            "OOM",
        ),
        "plain": (
            [
                ("pack.started", None),
                ("constructor", 1),
                ("ship.started", []),
                ended("no van", "ship.failed"),
            ],
            "pack unfinished",
            "no van",
        ),
    }
    log = await rig()
    for key, (events, _, _) in cases.items():
        await log.append(
            [event(key, name, time=LONG_AGO, body=body, **dict(*more)) for name, body, *more in events]
        )
    page = await visit(log)
    for key, (_, step, message) in cases.items():
        await page.open(f"executions/{key}")
        await page.shows("#failure", message)
        await page.shows("#timeline [role=listitem]", step)


async def test_a_body_is_shown_and_copied_exactly_as_stored_however_large(rig, visit):
    large = json.dumps([{"n": 2**63 + n, "s": "é😀"} for n in range(75_000)], ensure_ascii=False)
    log = await rig()
    await post(log, "exact", BODY, labels={"a": "b", "body": ',"body":'})
    await post(log, "exact", large)
    page = await visit(log, "executions/exact")
    indented = await page.shows("#body pre")
    assert "\n" in indented and "".join(indented.split()) == "".join(BODY.split())
    assert await page.copied("#body button", "Copy body") == BODY
    await page.evaluate(
        "void Object.defineProperty(window, 'isSecureContext', {value: false})"
    )  # Plain HTTP.
    assert (await page.copied("#event button", "Copy record")).endswith(f'"body":{BODY}}}')
    await page.click("#body button", "Indent")
    await page.lists("#body pre", [BODY])
    stored = (
        await log.api.get("/api/executions/exact/events", headers={"Accept": "application/x-ndjson"})
    ).content
    assert await page.downloaded("#download-events", "events.jsonl") == stored

    await page.click("#to-end")
    await page.shows("#body", "3.2 MB")
    assert await page.shows("#body pre") == large
    assert await page.copied("#body button", "Copy body") == large
    laid_out = "[...document.querySelectorAll('.piece')].filter(e => e.offsetHeight != 2000).length"
    await page.evaluate("(e => e.scrollTop = e.scrollHeight / 2)(document.querySelector('#body pre'))")
    await page.until(f"{laid_out} > 1")
    assert await page.evaluate(laid_out) < 10


@pytest.mark.slow
async def test_a_long_history_is_counted_scrolled_and_searched_with_few_rows_drawn(rig, visit):
    log, count = await rig(), 100_000
    await log.seal([event("long", f"type-{n % 3}", body={"n": f"<{n}>"}) for n in range(1, count + 1)])
    page = await visit(log, "executions/long")
    await page.lists("#event-count", [f"{count:,} events"])
    await page.evaluate("(e => e.scrollTop = e.scrollHeight / 2)(document.querySelector('.events'))")
    await page.shows(f"#event-{count // 2 + 5}")
    assert len(await page.texts(".event")) < 50
    await page.click("#to-end")
    await page.shows("#body pre", f"<{count}>")
    await page.click(f"#event-{count - 1}")
    await page.until("location.hash.includes('event=')")
    await page.shows("#body pre", f"<{count - 1}>")
    await page.type("[name=find]", "<2718>")
    await page.lists(".event .place", ["2,718"])


@pytest.mark.slow
async def test_a_history_beyond_what_a_tab_holds_is_shown_in_stretches(rig, visit):
    log = await rig(tail_max_bytes="256MiB")
    await log.seal([*[event("vast")] * 400_000, event("vast", "beyond")])
    page = await visit(log, "executions/vast")
    await page.lists("#event-count", ["400,000 events"])
    await page.click("#to-end")
    await page.shows("#event-400000")
    await page.click("#events .notice a", "Next stretch")
    await page.lists(".event .type", ["beyond"])


async def test_an_open_run_follows_its_events_and_vanishes_when_it_is_erased(rig, visit):
    log = await rig(expire_enabled=True)
    events, marker = marked("live", outcome=None)
    await log.seal(events)
    page = await visit(log, "executions/live")
    table = await visit(log, "executions")
    await page.shows("#body pre", marker)
    await table.shows("#results td", "running")
    await log.seal([event("live", "last", outcome="failed", body={"error": marker}), *execution("new")])
    await page.shows("#failure", marker)
    await page.lists(".event .type", ["step", "step", "last"])
    await table.shows("#results td", "failed")
    await erase(log, "live")
    await page.shows("#gone", "was erased")
    assert marker not in await page.evaluate("document.documentElement.outerHTML")
    await table.lists("#results td.lead .id", ["new"])
    await table.shows("#freshness", "Live")
