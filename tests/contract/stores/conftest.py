import pytest
from prometheus_client import CollectorRegistry

from ebbtide.telemetry.store_metrics import StoreMetrics


@pytest.fixture
def tmp_path(disk_path):
    return disk_path


@pytest.fixture
def registry() -> CollectorRegistry:
    return CollectorRegistry()


@pytest.fixture
def metrics(registry: CollectorRegistry) -> StoreMetrics:
    return StoreMetrics(registry)
