"""The processes that faults strike. Each can be signalled, killed, and waited for until it is back."""

import os
import signal


class Supervised:
    """A service or NATS, which `up` starts again."""

    def __init__(self, up, name):
        self._up = up
        self._name = name
        self._group = os.getpgid(up.pid(name))
        self._killed = None

    def is_up(self):
        """The list is behind for a process that has just died, and its number may be another's by now."""
        self._pid = self._up.pid(self._name)
        try:
            return self._pid != self._killed and os.getpgid(self._pid) == self._group
        except ProcessLookupError:
            return False

    def send(self, number):
        os.kill(self._pid, number)

    def kill(self):
        self.send(signal.SIGKILL)
        self._killed = self._pid

    def start(self):
        pass


class Server:
    """MinIO or PostgreSQL, which is started again here."""

    def __init__(self, send, kill, start):
        self.send, self.kill, self.start = send, kill, start

    def is_up(self):
        return True


def targets_of(up, minio, postgres):
    return {name: Supervised(up, name) for name in sorted(up.endpoints["pids"])} | {
        "minio": Server(minio.send, minio.kill, minio.start),
        "postgres": Server(postgres.signal_all, postgres.crash, postgres.start),
    }
