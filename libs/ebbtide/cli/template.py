"""A process that imports the services once, and forks a copy of itself for each command it is sent.

It keeps no setting, opens no connection and starts no thread, so a copy is as good as a new process.
It saves most of the CPU that `up` takes to start, and two fifths of its memory (docs/performance.md).
"""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from ebbtide.cli.main import main
from ebbtide.runtime.memory import loading
from ebbtide.runtime.service import ENTRY_POINTS

# What the services would each import later, as they start.
_SHARED = (
    "ebbtide.cli.init",
    "ebbtide.cli.run",
    "sqlalchemy.dialects.sqlite",
    "uvicorn.protocols.http.httptools_impl",
)
# These are slow to import and large, so only a system that has such a URL gets them.
_DRIVERS = {
    "s3://": ("ebbtide.stores.s3",),
    "postgres": ("psycopg", "sqlalchemy.dialects.postgresql"),
}


def _load() -> None:
    urls = " ".join(value for name, value in os.environ.items() if name.startswith("EBBTIDE_"))
    drivers = [module for scheme, modules in _DRIVERS.items() if scheme in urls for module in modules]
    with loading():
        for module in (*_SHARED, *drivers, *(entry.module for entry in entry_points(group=ENTRY_POINTS))):
            with suppress(Exception):  # The copy that needs it fails in the same way, and says so.
                import_module(module)


def _serve(requests: socket.socket) -> tuple[int, int]:
    """Returns only in a copy, with the descriptors of its output and of its own line to the supervisor."""
    lines: dict[int, int] = {}

    def tell(line: int, number: int) -> None:
        with suppress(OSError):
            os.write(line, b"%d\n" % number)

    def reap() -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if line := lines.pop(ended[0], None):
                    tell(line, os.waitstatus_to_exitcode(ended[1]))
                    os.close(line)

    # Python runs a handler only between instructions, so one that comes just before a wait must end it.
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready = select.select([requests, woken], [], [])[0]
        if woken in ready:
            woken.recv(4096)
            reap()
        if requests not in ready:
            continue
        if not (descriptors := socket.recv_fds(requests, 1, 2)[1]):
            sys.exit()
        output, line = descriptors
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
            for each in (requests, woken, wake):
                each.close()
            for other in lines.values():
                os.close(other)
            return output, line
        os.close(output)
        lines[pid] = line
        tell(line, pid)


def _become(output: int, line: int) -> list[str]:
    """Takes on the output, name and environment that were asked for, and returns the arguments."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    os.close(output)
    with open(line, "rb") as asked:
        name, arguments, environ = json.load(asked)
    os.environ.clear()
    os.environ.update(environ)
    with suppress(OSError):  # Every copy has the same command line, so `ps` and `top` need this.
        Path("/proc/self/comm").write_text(name)
    return list(arguments)


if __name__ == "__main__":
    _load()
    main(_become(*_serve(socket.socket(fileno=int(sys.argv[1])))), prog_name="ebbtide")
