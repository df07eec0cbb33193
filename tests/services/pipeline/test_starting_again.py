"""A run that starts again after its end, as when Airflow clears it."""

from itertools import permutations

import pytest

from ebbtide.domain import summary
from ebbtide.domain.events import Event
from ebbtide.domain.times import parse_time
from tests.services.pipeline.governed import archive, confirm, expired, governed
from tests.support.rig import event


def on(day, event_type, **fields):
    return event("run", event_type, event_id=f"{event_type}{day}", time=f"2020-01-0{day}T00:00:00Z", **fields)


FIRST = [on(1, "START"), on(2, "FAIL", outcome="failed")]
AGAIN, DONE = on(3, "START"), on(4, "COMPLETE", outcome="completed")


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([*FIRST, AGAIN], "running"),
        ([*FIRST, AGAIN, DONE], "completed"),
        ([*FIRST, FIRST[0]], "failed"),
        ([*FIRST, on(2, "START")], "failed"),
        ([*FIRST, on(3, "OTHER")], "failed"),
        ([*FIRST, event("run", "START")], "failed"),
        ([*FIRST, AGAIN | {"time": "2099-01-01T00:00:00Z"}], "failed"),
        ([FIRST[0], FIRST[1] | {"time": "0001-01-01T00:00:00Z"}], "failed"),
    ],
)
def test_status_follows_the_dates_whatever_the_order_of_arrival(events, status):
    now = parse_time("2024-01-01T00:00:00Z")
    for order in permutations(events):
        whole = pieces = None
        for sequence, sent in enumerate(order):
            whole = summary.observe(whole, Event(**sent), sequence, now)
            pieces = summary.combine(pieces, summary.observe(None, Event(**sent), sequence, now))
        assert (whole.status, whole.ended_at is None, pieces) == (status, status == "running", whole)


async def status_of(log):
    described = (await log.get("run", "")).json()
    return described["status"], described["completed_at"]


@pytest.mark.parametrize("stretches", [[[*FIRST, AGAIN]], [FIRST, [AGAIN]]], ids=["one part", "archived"])
async def test_it_is_neither_archived_nor_expired_until_it_ends_again(rig, tmp_path, stretches):
    log = await governed(rig, tmp_path)
    for events in stretches:
        await archive(log, events)
    log.advance(hours=24 * 40)
    await log.settle()
    await confirm(log)
    assert await status_of(log) == ("running", None)
    assert (await log.api.get("/api/why/run")).json()["reason"] == "running"
    assert await expired(log) == set()
    assert await log.history("run") == [*FIRST, AGAIN]

    await archive(log, [DONE])
    assert await status_of(log) == ("completed", DONE["time"])
    assert await log.history("run", source="archive") == [*FIRST, AGAIN, DONE]


async def test_one_whose_part_does_not_name_the_start_is_found_out_by_the_archiver(
    rig, tmp_path, monkeypatch
):
    log = await governed(rig, tmp_path)
    with monkeypatch.context() as first_release:
        first_release.setattr(summary, "START_TYPE", None)
        await log.seal([*FIRST, AGAIN])
    assert (await status_of(log))[0] == "failed"
    await log.settle()
    await confirm(log)
    assert await status_of(log) == ("running", None)
    assert await expired(log) == set()
    assert await log.history("run") == [*FIRST, AGAIN]
    await archive(log, [DONE])
    assert await status_of(log) == ("completed", DONE["time"])
