import asyncio
import json
import subprocess

import nats

from ebbtide.admin.check import check_role
from ebbtide.admin.check_nats_trials import trial_of
from ebbtide.admin.grants import ROLES, subjects_of
from tests.support.rig import event
from tests.support.system import EBBTIDE, environment


async def failures(settings, role):
    return [result async for result in check_role(settings, role) if result.verdict == "failed"]


async def test_an_open_system_passes_with_its_excess_reported_and_nothing_left_behind(rig):
    log = await rig()
    before = log.files("*/**/*"), await log.bus.lifecycle.stream.state(), await log.bus.tails[0].state()
    assert await failures(log.settings, "operator") == []
    given = {name: getattr(log.settings, name) for name in ("log", "nats_url", "hot_url")}
    done = await asyncio.to_thread(
        subprocess.run,
        [*EBBTIDE, "check", "sealer", "--strict"],
        env=environment(given),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "0 failed, 2 in excess, 0 not tried" in done.stderr
    assert "Remedy: sign in as the user sealer" in done.stdout
    after = log.files("*/**/*"), await log.bus.lifecycle.stream.state(), await log.bus.tails[0].state()
    assert after == before


async def test_each_fault_is_named_with_a_remedy_and_hides_no_other(rig):
    log = await rig()
    (log.folder / "archive" / "ebbtide.json").unlink()
    broken = log.settings.with_changes(log="other", database_url=f"sqlite:///{log.folder}/absent.db")
    found = await failures(broken, "archiver")
    assert len(found) == 3 and all(each.remedy for each in found)
    for result, cause in zip(found, ("no stream other-lifecycle", "no marker", "absent.db"), strict=True):
        assert cause in result.what
    assert not (log.folder / "absent.db").exists()


async def test_no_trial_is_delivered_and_none_would_change_a_stream_if_it_were(rig):
    log = await rig()
    name, streams = log.settings.log, (log.bus.tails[0], log.bus.lifecycle.stream, log.bus.workers)
    for number in range(3):
        await streams[0].append(f"{name}.events.0", json.dumps(event(f"e{number}")).encode())
        await streams[1].append(f"{name}.commits.test.0", b"{}")
    before = [await each.state() for each in streams]
    async with await nats.connect(log.settings.nats_url) as client:
        heard = [
            await client.subscribe(each) for each in (f"{name}.>", f"$JS.API.STREAM.PURGE.{name}-events-0")
        ]
        await client.request("$JS.API.INFO", timeout=30)
        for role in ("operator", "replicator"):
            said = [each.what async for each in check_role(log.settings, role) if each.verdict == "ok"]
            assert sum(each.startswith("NATS, tried: can ") for each in said) == 2
            spared = f"NATS, only looked up: may publish to $JS.API.STREAM.DELETE.{name}-events-0"
            assert any(each.startswith(spared) for each in said) == (role == "operator")
        await client.request("$JS.API.INFO", timeout=30)
        assert [each.pending_msgs for each in heard] == [0, 0]

        needed = {subject for role in ROLES for subject in subjects_of(role, name, 1).publish}
        changing = ("STREAM.PURGE", "STREAM.CREATE", "STREAM.UPDATE", f"{name}.events", f"{name}.commits")
        changing += (f"{name}.lifecycle", f"{name}.workers", f"{name}.subscribers")
        needed.remove(f"{name}.events.*")
        needed.add(f"{name}.events.0")
        for trial in (trial_of(each) for each in needed if any(kind in each for kind in changing)):
            reply = await client.request(trial.subject, trial.body, 30, headers=trial.headers)
            assert "error" in json.loads(reply.data), trial
    assert [await each.state() for each in streams] == before
