"""Further copies of services, each a process, beside a running `ebbtide up`."""

import os
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from ebbtide.local.launcher import Launcher
from ebbtide.local.processes import ProcessGroup
from tests.support.ports import free_port
from tests.support.system import environment


class Copy:
    def __init__(self, launcher, up, service, settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = launcher.spawn(service, ["run", service], environment(settings | {"port": self.port}))
        self._up = up

    def ready(self):
        self._up.wait_for(
            lambda: self._up.api.get(f"{self.url}/readyz").is_success, 120, "a copy to be ready"
        )
        return self

    def metric(self, name, /, **labels):
        families = text_string_to_metric_families(self._up.api.get(f"{self.url}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"ebbtide_{name}" and labels.items() <= s.labels.items()
        )


@contextmanager
def more_copies(up):
    """Yield `start(service, **settings)`. The copies end with the block."""
    folder = up.data_dir
    common = {
        "nats_url": up.nats_url,
        "hot_url": folder / "hot",
        "archive_url": folder / "archive",
        "snapshot_url": folder / "snapshots",
        "database_url": f"sqlite:///{folder / 'views.db'}",
        "archive_enabled": "--archive" in up.flags,
        "prune_enabled": "--prune" in up.flags,
    } | up.settings
    with (
        open(os.devnull) as no_lock,
        folder.with_name("copies.log").open("a", buffering=1) as log,
        ProcessGroup(lambda name, line: print(name, line, file=log), no_lock.fileno()) as group,
    ):
        launcher = Launcher(group, environment(common))
        try:
            yield lambda service, **settings: Copy(launcher, up, service, common | settings)
        finally:
            launcher.close()
