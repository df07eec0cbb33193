"""Working on the folder of an `ebbtide up` while its services are stopped."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ebbtide.config.settings import Settings, given_as
from ebbtide.local.plan import plan_local
from ebbtide.local.supervisor import Supervisor


@contextmanager
def stopped_system(data_dir: Path) -> Iterator[Settings]:
    """Hold the folder and run only its NATS. Yield the settings that its services would get."""
    # No service runs, and these two would be refused without the flags that `up` is given.
    unused = {*given_as(os.environ, "prune_enabled"), *given_as(os.environ, "expire_enabled")}
    environ = {name: value for name, value in os.environ.items() if name not in unused}
    plan = plan_local(data_dir, environ, port=0)
    with Supervisor(plan).nats_only():
        yield plan.settings
