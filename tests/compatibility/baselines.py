"""Where each release's baseline lies, and how its data folder is opened."""

import shutil
from contextlib import asynccontextmanager, chdir
from pathlib import Path

from ebbtide import __version__
from ebbtide.domain.identity import PACKED_FORMAT
from tests.support.nats import NatsServer
from tests.support.rig import Rig

RELEASES = Path(__file__).with_name("releases")
THIS_RELEASE = f"format-{PACKED_FORMAT}-v{__version__}"
# Facts and views know a replica by its absolute path. This one is the same on every Linux machine.
HERE = Path("/proc/self/cwd")
PACKED = {"archive_layout": "packed", "archive_interval_secs": 0.000001}
_SETTINGS = {
    "log": "ebbtide",
    "shard_count": 2,
    "replica_urls": f"file://{HERE}/replica?domain=another",
    "expire_enabled": True,
    "seal_max_age_secs": "off",
}


def releases():
    return sorted(RELEASES.glob("format-*"))


@asynccontextmanager
async def opened(folder, **settings):
    """Today's services on a data folder, after `ebbtide init`."""
    with chdir(folder), NatsServer(folder / "nats") as server:
        log = await Rig(HERE, server.url, _SETTINGS | settings).open()
        try:
            yield log
        finally:
            await log.close()
        server.stop()


def copy_files(source, target):
    """As git would: with no empty folder."""
    for path in source.rglob("*"):
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
