import pytest

from tests.services.pipeline.bucket import (
    assert_drained,
    contents,
    manifest_of,
    outcomes,
    references_of,
    seal,
    segments_of,
)
from tests.support.rig import event, execution

EARLIER = {"archived": ("archiver",), "pruned": ("replicator", "archiver", "pruner")}


@pytest.mark.parametrize("state", EARLIER)
async def test_a_late_event_becomes_a_further_segment_at_once(rig, state):
    log, late = await rig(), [event("a", "late", outcome="failed")]
    await seal(log, execution("a"))
    await log.settle(*EARLIER[state])
    first = contents(segments_of(log, "a"))
    await log.append(late)
    assert await log.history("a") == execution("a") + late
    await seal(log, [])
    assert await log.history("a") == execution("a") + late

    await log.settle()
    await assert_drained(log, a=execution("a") + late)
    assert contents(segments_of(log, "a")[:1]) == first
    assert manifest_of(log, "a")["status"] == "failed"
    assert await outcomes(log) == {"archived": 1, "re_archived": 1, "verified_durable": 2, "indexed": 2}


@pytest.mark.parametrize("state", EARLIER)
async def test_a_repeat_appears_once_in_whichever_tier(rig, state):
    log, events = await rig(), execution("a", 3)
    await seal(log, events + events[:1])
    await log.settle(*EARLIER[state])
    segments, covered = contents(segments_of(log, "a")), manifest_of(log, "a")["covered_through"]
    await log.append(events)
    assert await log.history("a", limit=1) == events
    await seal(log, [])
    assert await log.history("a", limit=1) == events

    await log.settle()
    await assert_drained(log, a=events)
    assert contents(segments_of(log, "a")) == segments
    assert manifest_of(log, "a")["covered_through"] > covered


async def test_events_that_differ_or_have_no_id_are_all_kept(rig):
    log, events = await rig(), [*execution("a"), event("a")]
    late = [events[0] | {"body": "other"}, event("a")]
    for batch in (events, events[:1] + late):
        await seal(log, batch)
        await log.settle()
    await assert_drained(log, a=events + late)


async def test_the_manifest_lists_every_date_reference_when_the_start_moves(rig):
    log, late = await rig(), [event("a", time="2019-05-05T00:00:00Z")]
    for batch in (execution("a"), late):
        await seal(log, batch)
        await log.settle()
    await assert_drained(log, a=execution("a") + late)
    written = [str(path.relative_to(log.folder / "archive")) for path in references_of(log, "a")]
    assert len(written) == 2
    assert manifest_of(log, "a")["date_references"] == written


async def test_an_event_that_is_unsealed_while_its_execution_is_pruned_survives(rig):
    log, late = await rig(), [event("a", "late")]
    await seal(log, execution("a"))
    await log.append(late)
    await log.settle()
    assert log.parts == []
    assert await log.history("a") == execution("a") + late
    await seal(log, [])
    await log.settle()
    await assert_drained(log, a=execution("a") + late)
