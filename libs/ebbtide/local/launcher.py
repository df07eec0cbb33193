"""Starts `ebbtide` commands as copies of one template, which spares each of them seconds of imports."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from ebbtide.domain.errors import EbbtideError
from ebbtide.local.processes import Process, ProcessGroup

# The system libraries of macOS can't be used after a fork.
_CAN_FORK = sys.platform == "linux"
_ANSWER_SECONDS = 120.0


class Launcher:
    """Starts services by forking one template process.

    The template and its copies are members of `group`, so they hold its lock and end with it.
    """

    def __init__(self, group: ProcessGroup, environ: Mapping[str, str]) -> None:
        self._group = group
        self._environ = environ
        self._template: tuple[Process, socket.socket] | None = None

    def spawn(self, name: str, arguments: Sequence[str], environ: Mapping[str, str]) -> Process:
        if not _CAN_FORK:
            return self._group.spawn(name, [sys.executable, "-m", "ebbtide", *arguments], environ)
        try:
            copy = _Copy(self._requests(), json.dumps([name, arguments, dict(environ)]).encode())
        except OSError as error:
            self.close()
            raise EbbtideError(f"{name} can't be started: {error}") from None
        return self._group.adopt(name, copy)

    def close(self) -> None:
        if self._template:
            (template, requests), self._template = self._template, None
            requests.close()
            template.send(signal.SIGKILL)
            template.wait()

    def _requests(self) -> socket.socket:
        if self._template and self._template[0].exit_code is not None:
            self.close()
        if not self._template:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-m", "ebbtide.cli.template", str(theirs.fileno())]
                self._template = self._group.spawn("template", command, self._environ, theirs.fileno()), ours
        return self._template[1]


class _Copy:
    """A forked process.

    The template's child, not ours: the template sends its pid, and later its exit code, a line each.
    """

    stdout: IO[bytes] | None

    def __init__(self, requests: socket.socket, request: bytes) -> None:
        self._code: int | None = None
        self._ended = threading.Event()
        with ExitStack() as kept:
            line, their_line = socket.socketpair()
            kept.enter_context(line)
            with their_line:
                output, their_output = os.pipe()
                self.stdout = kept.enter_context(open(output, "rb"))
                try:
                    socket.send_fds(requests, [b"+"], [their_output, their_line.fileno()])
                finally:
                    os.close(their_output)
            line.settimeout(_ANSWER_SECONDS)
            line.sendall(request)
            line.shutdown(socket.SHUT_WR)
            answers = kept.enter_context(line.makefile("rb"))
            if not (pid := answers.readline()):
                raise ConnectionError("the template process has ended")
            self.pid = int(pid)
            line.settimeout(None)
            kept.pop_all()
        threading.Thread(target=self._await_end, args=(answers, line), daemon=True).start()

    def poll(self) -> int | None:
        return self._code

    def wait(self, timeout: float | None = None) -> int | None:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return self._code

    def send_signal(self, sig: int) -> None:
        if self._code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, sig)

    def _await_end(self, answers: IO[bytes], line: socket.socket) -> None:
        code = b""
        with line, answers, suppress(OSError):
            code = answers.readline()
        if not code:
            # With the template gone, nobody would learn of this copy's death, so it makes way for a new one.
            self.send_signal(signal.SIGKILL)
        self._code = int(code or -signal.SIGKILL)
        self._ended.set()
