from tests.support.rig import execution


async def test_an_execution_reads_the_same_from_every_tier(rig):
    log, events = await rig(), execution("a", 5)
    await log.append(events)
    assert await log.history("a", source="hot") == events

    await log.seal()
    assert len(log.parts) == 1
    assert await log.history("a", source="hot") == events

    await log.settle()
    assert log.parts == []
    assert (await log.bus.tails[0].state()).messages == 0
    assert await log.history("a", source="archive") == events
