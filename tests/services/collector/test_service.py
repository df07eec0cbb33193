import hashlib
import logging
from dataclasses import replace

import pytest

from ebbtide.bus.stream import BusError
from ebbtide.cli.status_text import status_lines
from ebbtide.domain.errors import Halted
from tests.services.collector.journal import write
from tests.support.collecting import collect_once, source_when, sources_file, sources_now, until
from tests.support.rig import Hooked, event, execution


@pytest.fixture
def collecting(rig, tmp_path, journal_kind):
    """`await collecting(a={...})` has a source `a`, which reads tmp_path / "a"."""

    async def make(settings=None, **sources):
        listed = [
            {"name": name, "kind": "journal", "path": write(tmp_path / name), "poll_seconds": 0.05} | options
            for name, options in sources.items()
        ]
        log = await rig(sources_file=sources_file(tmp_path, *listed), **settings or {})
        log.bus = replace(log.bus, sources=Hooked(log, "collector", "sources", log.bus.sources))
        return log

    return make


async def test_a_new_collector_goes_on_from_the_checkpoint_in_nats(collecting, tmp_path):
    log = await collecting({"shard_count": 2}, a={})
    write(tmp_path / "a", *execution("one", 3), *execution("four", 2))
    assert [(s["runs"], s["events"]) for s in await collect_once(log)] == [(2, 5)]
    write(tmp_path / "a", *execution("two", 4))
    assert [(s["runs"], s["events"]) for s in await collect_once(log)] == [(1, 4)]
    for name, steps in (("one", 3), ("four", 2), ("two", 4)):
        assert await log.history(name) == execution(name, steps)
    assert all([(await tail.state()).messages for tail in log.bus.tails])


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("place", ["tail", "sources"])
async def test_a_stop_at_any_write_loses_and_doubles_nothing(collecting, tmp_path, place, after):
    log = await collecting(a={})
    write(tmp_path / "a", *execution("run", 6))
    for survived in (0, 1, 1):
        log.hooks.clear()
        log.hook(lambda call: call.proceed(), place=place, method="append", times=survived)
        log.fail(BusError("cut off"), after=after, place=place, method="append")
        await collect_once(log)
    log.hooks.clear()
    assert not (await collect_once(log))[0]["failing"]
    assert await log.history("run") == execution("run", 6)


async def test_after_a_restore_or_with_a_spoilt_checkpoint_a_source_is_read_again(collecting, tmp_path):
    log = await collecting(a={})
    write(tmp_path / "a", *execution("run", 3))
    await collect_once(log)
    await log.bus.sources.append(log.bus.names.source("a"), b"\xff{")
    assert (await collect_once(log))[0]["events"] == 3
    assert (await collect_once(log))[0]["events"] == 0

    log.bus = replace(log.bus, identity=replace(log.bus.identity, incarnation="later"))
    running = await log.start("collector")
    running.context.once = True
    await running.worker.run_pass()
    assert running.worker.report()["sources"][0]["events"] == 3
    await log.seal()
    assert await log.history("run") == execution("run", 3)


async def test_a_source_that_fails_or_hangs_holds_up_no_other_and_status_says_why(
    collecting, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("ENGINE_PASSWORD", "correct horse")
    log = await collecting(bad={"password": "${ENGINE_PASSWORD}"}, stuck={}, good={})
    write(tmp_path / "bad", "fail")
    write(tmp_path / "stuck", "hang")
    await log.run("collector")
    await source_when(log, "bad", lambda source: source["failures"] > 1)
    write(tmp_path / "good", *execution("run"))
    good = await source_when(log, "good", lambda source: source["runs"])

    status = await log.status()
    assert (good["failing"], good["last_error"]) == (False, None)
    assert [p["cause"] for p in status["problems"] if p["kind"].startswith("source")] == [
        "the source bad can't be collected: OSError: refused ***"
    ]
    text = "\n".join(line for _, line in status_lines(status))
    assert "bad (journal): FAILING, not caught up yet" in text and "good (journal): 0 s behind; 1 run" in text
    assert await log.metric("collector", "source_failing", source="bad") == 1
    assert "refused ***" in caplog.text and "horse" not in caplog.text

    (tmp_path / "bad").write_text("")
    mended = await source_when(log, "bad", lambda source: not source["failing"])
    assert mended["last_error"] == "OSError: refused ***"


async def test_a_source_that_lags_is_a_problem_unless_it_is_read_that_seldom(collecting):
    log = await collecting(a={}, hourly={"poll_seconds": 3600})
    await collect_once(log)
    for hours, lagging in (0, []), (1, ["a"]), (2, ["a", "hourly"]):
        log.advance(hours)
        problems = [each for each in (await log.status())["problems"] if each["source"]]
        assert [(each["kind"], each["source"]) for each in problems] == [
            ("source_lagging", n) for n in lagging
        ]
    assert "a is 3.0 h behind" in problems[0]["cause"]


async def test_the_lag_outlives_the_collector_and_warns_when_it_nears_the_retention(
    collecting, tmp_path, caplog
):
    log = await collecting(a={"retention_hours": 24})
    assert [(s["lag_seconds"] < 60, s["near_retention"]) for s in await collect_once(log)] == [(True, False)]
    log.advance(hours=13)
    assert "source_near_retention" in [problem["kind"] for problem in (await log.status())["problems"]]

    write(tmp_path / "a", "fail")
    await collect_once(log)
    assert await log.metric("collector", "source_lag_seconds", source="a") == pytest.approx(13 * 3600, abs=60)
    assert await log.metric("collector", "source_retention_seconds", source="a") == 24 * 3600
    assert ("ebbtide_collector.standing", logging.WARNING) in [
        record[:2] for record in caplog.record_tuples if "a is 13.0 h behind" in record[2]
    ]


async def test_a_standby_collects_nothing_until_the_lease_is_its_own(collecting, tmp_path):
    log = await collecting(a={})
    write(tmp_path / "a", *execution("one"))
    await log.run("collector")
    await source_when(log, "a", lambda source: source["runs"] == 1)
    first, second = await log.service("collector"), await log.start("collector")
    first.context.leases.held = second.context.leases.held = ()
    await first.worker.run_pass()
    await second.worker.run_pass()
    write(tmp_path / "a", *execution("two"))
    assert await log.metric("collector", "source_lag_seconds", source="a") is None

    second.context.leases.held = (0,)
    await second.worker.run_pass()
    await until(lambda: second.worker.report()["sources"][0]["runs"])
    await log.seal()
    assert await log.history("two") == execution("two")
    assert await log.metric("collector", "records_written_total") == 2


async def test_workflows_are_left_out_and_fields_dropped_or_hashed_before_anything_is_stored(
    collecting, tmp_path
):
    options = {"exclude_workflows": "health-*", "drop_fields": ["card"], "hash_fields": ["customer.email"]}
    log = await collecting(a=options)
    body = {"card": "4111", "customer": {"email": "ann@example.com"}, "email": "shop@example.com"}
    write(tmp_path / "a", event("probe", event_id="0", workflow="health-db"), event("probe", event_id="1"))
    write(tmp_path / "a", event("order", event_id="0", workflow="buy", labels={"card": "4111"}, body=body))
    await collect_once(log)

    digest = "sha256:" + hashlib.sha256(b"ann@example.com").hexdigest()
    kept = {"customer": {"email": digest}, "email": "shop@example.com"}
    assert await log.history("order") == [event("order", event_id="0", workflow="buy", body=kept)]
    assert (await log.get("probe")).status_code == 404
    [message] = await log.bus.tails[0].fetch(1, 9)
    assert not any(word in message.data for word in (b'"4111"', b"ann@", b"probe"))


async def test_an_event_that_cannot_be_stored_leaves_a_note_and_holds_up_nothing(collecting, tmp_path):
    log = await collecting(a={})
    huge = event("big", "done", event_id="1", outcome="failed", body="x" * 4 * 2**20)
    write(tmp_path / "a", event("big", event_id="0"), huge, event("\n", event_id="0"), *execution("next"))
    await collect_once(log)

    [source] = await collect_once(log)
    assert source["refused_events"] == 2 and "control character" in source["last_refusal"]
    note = (await log.history("big"))[1]
    assert (note["event_type"], note["event_id"], note["outcome"]) == ("ebbtide.refused", "1", "failed")
    assert note["body"]["event_type"] == "done" and "the limit is 4,194,304" in note["body"]["cause"]
    assert await log.history("next") == execution("next")
    assert (await log.status())["tail"]["quarantined_lines"] == 0


async def test_a_clean_up_runs_beside_the_collecting_and_fails_alone(collecting, tmp_path):
    log = await collecting(a={"clean_up": True}, b={})
    lock = tmp_path / "a.old0"
    lock.mkdir()
    old = [write(tmp_path / name) for name in ("a.old1", "a.old2", "b.old1")]
    write(tmp_path / "a", *execution("run"))
    await log.run("collector")
    source = await source_when(log, "a", lambda source: source["runs"] and source["clean_up"]["failing"])
    assert (source["failing"], source["clean_up"]["last_error"]) == (False, "a lock is held")
    assert "clean_up_failing" in [problem["kind"] for problem in (await log.status())["problems"]]

    lock.rmdir()
    await source_when(log, "a", lambda source: source["clean_up"]["runs"] == 2)
    assert [file.exists() for file in old] == [False, False, True]
    assert (await sources_now(log))["b"]["clean_up"] is None
    text = "\n".join(line for _, line in status_lines(await log.status()))
    assert "clean-up: 2 runs (6 rows, " in text and "kept 2 live_parent" in text


async def test_run_once_does_all_of_the_clean_up_that_is_due_and_counts_failures(collecting, tmp_path):
    log = await collecting(a={"clean_up": True}, b={})
    old = [write(tmp_path / f"a.old{n}") for n in range(3)]
    write(tmp_path / "b", "fail")
    (await log.service("collector")).context.once = True
    assert (await log.run("collector")).failed == 1
    assert not any(file.exists() for file in old)


async def test_a_drill_neither_collects_nor_cleans_up(collecting, tmp_path):
    log = await collecting(a={"clean_up": True})
    log.bus = replace(log.bus, identity=replace(log.bus.identity, read_only=True))
    with pytest.raises(Halted, match="--read-only"):
        await (await log.start("collector")).worker.run_pass()
