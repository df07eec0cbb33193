"""Small file systems that can be filled. They are seen only by this process and those that it starts."""

import errno
import os
import subprocess
import sys
from contextlib import contextmanager

_INSIDE = "CHAOS_HAS_OWN_MOUNTS"
_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_SIZE = "192m"
_BLOCK = bytes(1024 * 1024)


def take_own_mounts():
    """Start this program again in a user namespace, where it may mount without being root."""
    if _INSIDE not in os.environ:
        try:
            subprocess.run([*_UNSHARE, "true"], check=True)
        except (OSError, subprocess.CalledProcessError):
            sys.exit("Full disks need Linux, with `unshare` and user namespaces allowed")
        os.execvpe(_UNSHARE[0], [*_UNSHARE, *sys.orig_argv], os.environ | {_INSIDE: "1"})


class Disk:
    def __init__(self, path):
        path.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_SIZE}", "chaos", path], check=True)
        self.path = path

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextmanager
    def ballast(self):
        """Yield a function that takes whatever room there is, with a file that no listing shows."""
        file = os.open(self.path, os.O_TMPFILE | os.O_WRONLY)

        def fill():
            try:
                while True:
                    os.write(file, _BLOCK)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

        try:
            yield fill
        finally:
            os.close(file)
