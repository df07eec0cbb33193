"""The views alone come back from a backup."""

import sqlite3
from contextlib import closing, nullcontext

import pytest

from tests.support.rig import Crash, execution
from tests.system.mistakes.backups import node


@pytest.mark.parametrize("confirmed", [True, False])
async def test_what_was_erased_since_is_not_served_before_the_projector_has_run(rig, tmp_path, confirmed):
    log = await node(rig, tmp_path, policy_file=None)
    await log.seal(execution("secret"))
    if not confirmed:
        log.fail(Crash(), service="expirer", method="create", containing="audit/", after=True, times=1)
    views = sqlite3.connect(log.folder / "views.db")
    with closing(views), closing(sqlite3.connect(":memory:")) as backup:
        views.backup(backup)
        with nullcontext() if confirmed else pytest.raises(Crash):
            await log.command("expirer", "erase", execution_id="secret", reason="asked", by="ann")
        assert (await log.get("secret")).status_code == 410
        assert bool(await log.facts("DecisionStored")) == confirmed
        await log.close()
        backup.backup(views)
    log.projecting = False
    await log.reopen()
    assert (await log.get("secret")).status_code == 503
    log.projecting = True
    await log.project()
    assert (await log.get("secret")).status_code == 410
