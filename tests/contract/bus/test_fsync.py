"""Whether the tail is synced is learnt from the servers that hold it, and is otherwise unknown."""

import pytest
from click.testing import CliRunner

from ebbtide.bus.monitor import streams_sync
from ebbtide.cli import status as command
from ebbtide.domain.durability import ReplicaInfo, assess
from ebbtide.local import nats_server as local
from ebbtide.local.plan import NATS_MONITOR, plan_local
from ebbtide.local.supervisor import Supervisor
from tests.support.nats import NatsServer
from tests.support.system import environment


@pytest.fixture
def lazy_server(tmp_path, monkeypatch):
    usual = local.nats_command

    def without_sync(program, folder, *args):
        made = usual(program, folder, *args)
        config = folder / "nats.conf"
        config.write_text(config.read_text().replace("sync_interval: always", ""))
        return made

    with monkeypatch.context() as patch:
        patch.setattr(local, "nats_command", without_sync)
        server = NatsServer(tmp_path / "lazy").start()
    yield server
    server.kill()


@pytest.mark.parametrize(
    ("fixture", "told", "syncs", "words"),
    [
        ("nats_server", True, True, "synced to disk before"),
        ("nats_server", False, None, "EBBTIDE_NATS_MONITOR_URLS"),
        ("lazy_server", True, False, "sync_interval: always"),
    ],
)
async def test_gauge_and_status_say_what_the_server_does(
    rig, request, monkeypatch, fixture, told, syncs, words
):
    server = request.getfixturevalue(fixture)
    log = await rig(nats_url=server.url, nats_monitor_urls=server.monitor_url if told else None)
    await log.run("replicator")
    assert await log.metric("replicator", "tail_fsync") == (syncs is True)
    status = await log.status()
    assert (status["durability"]["tail_replicas"], status["durability"]["tail_fsync"]) == (1, syncs)
    monkeypatch.setattr(command, "api_get", lambda path, **params: status)
    assert words in CliRunner().invoke(command.status).output


async def test_another_server_with_a_stream_of_the_same_name_proves_nothing(
    lazy_server, nats_server, new_stream
):
    _, ours = await new_stream(lazy_server.url)
    await new_stream(nats_server.url, ours.name)
    assert await streams_sync([nats_server.monitor_url], {ours.name: await ours.state()}) is None


async def test_address_that_is_no_monitoring_port_leaves_it_unknown(nats_server, new_stream):
    _, stream = await new_stream(nats_server.url)
    wrong = [f"http://{local.LOOPBACK}:{nats_server.port}", f"{nats_server.monitor_url}/elsewhere"]
    assert await streams_sync(wrong, {stream.name: await stream.state()}) is None


async def test_every_server_of_a_cluster_must_answer(calm_cluster, new_stream):
    _, stream = await new_stream(calm_cluster.url)
    streams, urls = {stream.name: await stream.state()}, calm_cluster.monitor_urls
    assert await streams_sync(urls, streams) is True
    assert await streams_sync([*urls[:2], urls[0]], streams) is None


async def test_up_names_the_monitoring_port_of_its_own_nats(tmp_path, new_stream):
    plan = plan_local(tmp_path, environment({}), port=0)
    with Supervisor(plan).nats_only() as url:
        _, stream = await new_stream(url)
        assert await streams_sync(plan.settings.nats_monitor_urls, {stream.name: await stream.state()})


def test_monitoring_port_comes_last_and_is_never_guessed(tmp_path):
    ports = plan_local(tmp_path, {}).ports
    assert ports[NATS_MONITOR] == max(ports.values())
    assert not plan_local(
        tmp_path, {"EBBTIDE_NATS_URL": "nats://nats.invalid:4222"}
    ).settings.nats_monitor_urls


@pytest.mark.parametrize(("copies", "words"), [(1, "the 7 events"), (3, "on separate machines")])
def test_unsealed_events_are_at_stake_only_with_one_copy_of_the_tail(copies, words):
    durability = assess(
        parts=[],
        replicas=[ReplicaInfo("far", off_node=True)],
        reachable={"far"},
        archive_off_node=True,
        unsealed_records=7,
        oldest_unsealed_at=1,
        tail_replicas=copies,
    )
    assert words in durability.summary
