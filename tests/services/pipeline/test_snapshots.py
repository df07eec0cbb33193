import shutil
from contextlib import closing

import pytest
from sqlalchemy import select, update

from ebbtide.bus.stream import read_present
from ebbtide.domain.errors import EbbtideError, Halted, NewerFormat
from ebbtide.views.database import Views
from ebbtide.views.tables import executions, metadata, progress
from tests.services.pipeline.bucket import contents
from tests.services.pipeline.damage import flip, found, keep_snapshots
from tests.support.rig import Crash, execution

DONE, OPEN = execution("done", labels={"k": "é"}), execution("open", outcome=None)
KEEP_HOURS = 720


def run(log, query):
    with closing(Views(log.settings.database_url, writable=True)) as views:
        return views.run_now(query)


def rows(log):
    def read(connection):
        tables = metadata.sorted_tables
        found = {t.name: connection.execute(select(t).order_by(*t.primary_key)).all() for t in tables}
        return found | {"progress": [row._asdict() | {"catch_up_to": 0} for row in found["progress"]]}

    return run(log, read)


async def messages(log):
    stream = log.bus.lifecycle.stream
    return [(m.sequence, m.subject) async for m in read_present(stream, 1, (await stream.state()).last)]


async def fill(log):
    await log.seal(DONE)
    await log.seal(OPEN)
    await log.settle()
    return log


async def trim(log):
    log.advance(KEEP_HOURS + 1)
    await keep_snapshots(log)
    state = await log.bus.lifecycle.stream.state()
    assert state.messages < state.last


async def lose_views(log):
    log.projecting = False
    await log.restart()
    run(log, lambda connection: [connection.execute(table.delete()) for table in metadata.sorted_tables])
    log.projecting = True


@pytest.fixture
async def log(rig):
    return await fill(await rig())


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_trimming_keeps_each_subjects_newest_fact_and_lost_views_come_back_equal(
    rig, request, database
):
    settings = {"database_url": request.getfixturevalue("postgres_url")} if database == "postgresql" else {}
    log = await fill(await rig(**settings))
    newest = {subject: sequence for sequence, subject in await messages(log)}
    await trim(log)
    assert (await messages(log))[:-1] == sorted((sequence, name) for name, sequence in newest.items())
    await log.seal(execution("later"))
    await log.settle()
    before = rows(log)

    await lose_views(log)
    await log.project()
    assert rows(log) == before

    run(log, lambda connection: connection.execute(update(executions).values(status="wrong")))
    answer = await log.command("projector", "rebuild-views")
    assert answer["target"] == (await log.bus.lifecycle.stream.state()).last
    assert rows(log) == before
    for events in (DONE, OPEN, execution("later")):
        assert await log.history(events[0]["execution_id"]) == events


async def test_a_projector_that_fell_below_the_trim_point_reloads(log):
    backup = log.folder / "behind.db"
    log.projecting = False
    await log.restart()
    shutil.copy(log.folder / "views.db", backup)
    log.projecting = True
    for name in ("x", "y"):
        await log.seal(execution(name))
        await log.settle()
    await trim(log)
    before = rows(log)
    await log.restart(database_url=f"sqlite:///{backup}")
    await log.project()
    assert rows(log) == before
    assert await log.history("x", source="archive") == execution("x")


async def test_young_facts_stay_and_an_idle_log_writes_nothing(log):
    facts = await messages(log)
    await keep_snapshots(log)
    assert (await messages(log))[:-1] == facts
    facts, files = await messages(log), contents(log.files("snapshots/**/*"))
    log.advance(KEEP_HOURS - 1)
    await keep_snapshots(log)
    assert (await messages(log), contents(log.files("snapshots/**/*"))) == (facts, files)

    await trim(log)
    facts, log.calls[:] = await messages(log), []
    await keep_snapshots(log)
    assert not [call for call in log.calls if call.method in ("create", "replace", "delete", "append")]
    assert await messages(log) == facts
    assert len(await log.facts("ViewsSnapshotted")) == 1


async def test_only_the_facts_that_are_old_enough_go(log):
    stream = log.bus.lifecycle.stream
    last_old = await stream.get((await stream.state()).last)
    await log.seal(execution("x", outcome=None))
    await log.seal(execution("y", outcome=None))
    young = [each for each in await messages(log) if each[0] > last_old.sequence]
    log.clock.now = lambda: last_old.time + KEEP_HOURS * 3600 * 10**6
    await keep_snapshots(log)
    assert set(young) < set(await messages(log))
    assert len(await log.facts("PartSealed")) == 2


async def test_nothing_is_trimmed_behind_a_snapshot_that_was_not_kept(log):
    facts = await messages(log)
    log.advance(KEEP_HOURS + 1)
    log.hook(lambda call: call.proceed(call.key, b"other"), place="snapshots", method="create")
    with pytest.raises(EbbtideError, match="holds other bytes"):
        await keep_snapshots(log)
    assert await messages(log) == facts


async def test_a_trim_that_was_cut_short_is_finished(log):
    log.advance(KEEP_HOURS + 1)
    log.fail(Crash(), place="lifecycle", method="purge", times=1)
    with pytest.raises(Crash):
        await keep_snapshots(log)
    await keep_snapshots(log)
    subjects = [subject for _, subject in await messages(log)]
    assert len(subjects) == len(set(subjects))


async def test_a_snapshot_that_rots_while_the_log_is_idle_is_replaced(log):
    await trim(log)
    flip(*log.files("snapshots/views/*/*/*.zst"))
    await keep_snapshots(log)
    await lose_views(log)
    await log.project()
    assert await log.history("done") == DONE


async def test_a_damaged_snapshot_is_never_loaded(log):
    await trim(log)
    flip(*log.files("snapshots/views/*/*/*.zst"))
    with pytest.raises(Halted, match="does not match its digest"):
        await log.command("projector", "rebuild-views")
    assert await log.history("done") == DONE
    await lose_views(log)
    with pytest.raises(Halted, match="no good snapshot"):
        await log.project()
    assert (await log.get("done")).status_code == 503


async def test_verify_misses_the_snapshot_of_a_trimmed_stream(log):
    await trim(log)
    shutil.rmtree(log.folder / "snapshots/views")
    assert await found(log) == [("snapshot", False)]
    assert await found(log, repair=True) == [("snapshot", True)]
    await lose_views(log)
    await log.project()
    assert await log.history("open") == OPEN


async def test_a_snapshot_of_a_later_release_is_refused_by_name(log, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("ebbtide.views.snapshots.FORMAT_VERSION", 99)
        await trim(log)
    with pytest.raises(NewerFormat, match="has format 99"):
        await log.command("projector", "rebuild-views")


@pytest.mark.parametrize(
    ("change", "reason"), [({"log_id": "x"}, "another log"), ({"position": 999}, "once had")]
)
async def test_rebuilding_spares_views_that_are_anothers_or_show_a_rewind(log, change, reason):
    run(log, lambda connection: connection.execute(update(progress).values(**change)))
    before = rows(log)
    with pytest.raises(Halted, match=reason):
        await log.command("projector", "rebuild-views")
    assert rows(log) == before


async def test_a_long_trim_lets_other_facts_in_between_its_purges(log, monkeypatch):
    monkeypatch.setattr("ebbtide.deletion.facts._FACTS_AT_ONCE", 2)
    await log.seal([each for name in "abcde" for each in execution(name)])
    await log.settle()
    newest = {subject: sequence for sequence, subject in await messages(log)}
    purged = []

    async def count(call):
        before = len(await messages(log))
        await call.proceed()
        purged.append(before - len(await messages(log)))

    log.hook(count, method="purge", place="lifecycle")
    await trim(log)
    assert max(purged) == 2
    assert (await messages(log))[:-1] == sorted((sequence, name) for name, sequence in newest.items())
