import pytest

from ebbtide.config.urls import parse_store_url
from ebbtide.domain.errors import UsageError
from ebbtide.local.plan import plan_local
from ebbtide.local.supervisor import Supervisor
from tests.support.system import environment


def test_ports_follow_the_api(tmp_path):
    ports = plan_local(tmp_path, {}).ports
    assert [ports[name] for name in ("api", "ingest", "nats", "sealer")] == [8420, 8421, 8422, 8423]


@pytest.mark.parametrize("port", [-1, 65535])
def test_port_must_leave_room_for_the_others(tmp_path, port):
    with pytest.raises(UsageError, match="--port"):
        plan_local(tmp_path, {}, port=port)


def test_places_that_settings_name_are_kept(tmp_path):
    environ = {"NOETL_EHDB_ARCHIVE_BUCKET": "cold", "EBBTIDE_HOT_URL": "", "EBBTIDE_SNAPSHOT_URL": "/else"}
    settings = plan_local(tmp_path / "a b#%20", environ).settings
    assert settings.archive_url == parse_store_url("gs://cold")
    assert settings.snapshot_url == parse_store_url("/else")
    assert settings.hot_url == parse_store_url((tmp_path / "a b#%20" / "hot").as_uri())


def test_replica_inside_a_default_place_is_refused(tmp_path):
    with pytest.raises(UsageError, match="EBBTIDE_REPLICA_URLS"):
        plan_local(tmp_path, {"EBBTIDE_REPLICA_URLS": str(tmp_path / "hot" / "copy")})


def test_flag_and_setting_add_up_but_may_not_disagree(tmp_path):
    assert plan_local(tmp_path, {"NOETL_EHDB_ARCHIVE_ENABLED": "1"}, prune=True).settings.prune_enabled
    with pytest.raises(UsageError, match="--archive and NOETL_EHDB_ARCHIVE_ENABLED"):
        plan_local(tmp_path, {"NOETL_EHDB_ARCHIVE_ENABLED": "off"}, archive=True)


def test_nats_url_that_names_our_own_address_still_starts_nats(tmp_path):
    assert "nats" in plan_local(tmp_path, {"EBBTIDE_NATS_URL": "nats://localhost:8422"}).ports


def test_nats_of_a_neighbouring_system_is_not_joined(tmp_path):
    neighbour = Supervisor(plan_local(tmp_path / "a", environment({}), port=0))
    with neighbour.nats_only() as url:
        assert plan_local(tmp_path / "b", {"EBBTIDE_NATS_URL": url}, port=0).settings.nats_url != url


def test_folder_with_streams_is_not_moved_to_another_nats(tmp_path):
    (tmp_path / "nats" / "jetstream").mkdir(parents=True)
    with pytest.raises(UsageError, match="EBBTIDE_NATS_URL"):
        plan_local(tmp_path, {"EBBTIDE_NATS_URL": "nats://nats.invalid:4222"})


def test_password_of_a_named_nats_is_not_logged(tmp_path):
    [note] = plan_local(tmp_path, {"EBBTIDE_NATS_URL": "nats://me:hunter2@nats.invalid:4222"}).notes
    assert "nats://nats.invalid:4222" in note
