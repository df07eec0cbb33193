import pytest

from tests.support.nats import NatsServer
from tests.system.limits.capped import Capped


@pytest.fixture(scope="session")
def capped(tmp_path_factory):
    """One real ingest for every case, on a NATS of its own that takes what they send away with it."""
    folder = tmp_path_factory.mktemp("limits")
    with NatsServer(tmp_path_factory.mktemp("nats")) as nats, Capped.ingest(folder, nats.url) as ingest:
        yield ingest
