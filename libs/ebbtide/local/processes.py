"""Child processes that can't outlive their parent, with their output gathered in one place."""

import contextlib
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Protocol, Self

from ebbtide.domain.errors import EbbtideError

Report = Callable[[str, str], None]
"""Takes a process's name and one line."""

# Its input ends when the parent does, even by SIGKILL, and then it kills the group that it leads.
_GUARD = "trap '' HUP INT TERM; read -r _; kill -s KILL 0"
_STOP_SECONDS = 20.0


class Child(Protocol):
    """What we need of `subprocess.Popen`."""

    pid: int
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int | None: ...
    def send_signal(self, sig: int) -> None: ...


class Process:
    """One child process."""

    def __init__(self, name: str, popen: Child, report: Report) -> None:
        self.name = name
        self.pid = popen.pid
        self.started_at = time.monotonic()
        self._popen = popen
        self._last_lines: deque[str] = deque(maxlen=5)
        self._reader = threading.Thread(target=self._forward, args=(report,), daemon=True)
        self._reader.start()

    @property
    def exit_code(self) -> int | None:
        return self._popen.poll()

    def ending(self) -> str:
        code = self.exit_code or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with {code}"

    def last_words(self) -> str:
        self._reader.join(2)
        return "\n".join(list(self._last_lines))

    def send(self, number: signal.Signals) -> None:
        self._popen.send_signal(number)

    def wait(self, seconds: float | None = None) -> bool:
        try:
            self._popen.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        self._reader.join(2)
        return True

    def _forward(self, report: Report) -> None:
        assert self._popen.stdout is not None
        with self._popen.stdout as output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                self._last_lines.append(line)
                report(self.name, line)


class ProcessGroup:
    """A process group of its own, so that Ctrl-C reaches only the parent, which stops things in order.

    Every member inherits `lock`, so the lock is free only once the last of them has gone.
    """

    def __init__(self, report: Report, lock: int) -> None:
        self._report = report
        self._lock = lock
        self._members: list[Process] = []

    def __enter__(self) -> Self:
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        assert self._guard.stdin is not None
        self._guard.stdin.close()
        self._guard.wait()
        for member in self._members:
            member.send(signal.SIGKILL)
            member.wait()

    def spawn(
        self, name: str, command: Sequence[str], environ: Mapping[str, str], *descriptors: int
    ) -> Process:
        try:
            popen = subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid,
                pass_fds=[self._lock, *descriptors],
            )
        except OSError as error:
            raise EbbtideError(f"{name} can't be started: {error}") from None
        return self.adopt(name, popen)

    def adopt(self, name: str, child: Child) -> Process:
        """For a process that a member forked, which is in the group already."""
        process = Process(name, child, self._report)
        self._members = [*(member for member in self._members if member.exit_code is None), process]
        return process

    def stop(self, processes: Iterable[Process]) -> None:
        """Asks them all at once, and kills any that takes too long."""
        processes = list(processes)
        for process in processes:
            process.send(signal.SIGTERM)
            process.send(signal.SIGCONT)
        deadline = time.monotonic() + _STOP_SECONDS
        for process in processes:
            if not process.wait(max(0.0, deadline - time.monotonic())):
                self._report("up", f"{process.name} did not stop in {_STOP_SECONDS:.0f} s: killing it")
                process.send(signal.SIGKILL)
                process.wait()


def prefixed(write: Callable[[str], object]) -> Report:
    lock = threading.Lock()

    def report(name: str, line: str) -> None:
        # A closed terminal must not end the reading, or the child would block on a full pipe.
        with lock, contextlib.suppress(OSError, ValueError):
            write(f"{name:<10} | {line}")

    return report
