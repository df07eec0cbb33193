import asyncio
import subprocess
from dataclasses import replace

from ebbtide.ops.check import check_role
from tests.servers.system import EBBTIDE, environment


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
    broken = replace(log.settings, log="other", database_url=f"sqlite:///{log.folder}/absent.db")
    found = await failures(broken, "archiver")
    assert len(found) == 3 and all(each.remedy for each in found)
    for result, cause in zip(found, ("no stream other-lifecycle", "no marker", "absent.db"), strict=True):
        assert cause in result.what
    assert not (log.folder / "absent.db").exists()
