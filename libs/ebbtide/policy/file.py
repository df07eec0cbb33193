"""The policy file of the settings, read again whenever it changes."""

import hashlib
from contextlib import suppress
from pathlib import Path
from threading import RLock

from ebbtide.domain.errors import EbbtideError, UsageError
from ebbtide.domain.policy import Policy


class PolicyFile:
    """The policy file that the settings name."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = RLock()  # Queries ask from several threads.
        self._tried: bytes | None = None
        self._last_good = Policy()

    def read(self) -> Policy:
        """Raises UsageError. Nothing is ever removed by an earlier version of the file."""
        if self._path is None:
            return Policy()
        # The parser's libraries are slow to import, and most logs have no policy.
        from ebbtide.policy.parser import parse_policy

        try:
            with self._lock:
                data = self._path.read_bytes()
                if hashlib.sha256(data).hexdigest() != self._last_good.digest:
                    self._tried = data
                    self._last_good = parse_policy(data, str(self._path))
                return self._last_good
        except (OSError, EbbtideError) as error:
            raise UsageError(f"EBBTIDE_POLICY_FILE: {error}") from None

    def last_good(self) -> Policy:
        """For retention windows, where a file that is being edited should disturb nothing."""
        with self._lock, suppress(OSError, UsageError):
            if self._path is not None and self._path.read_bytes() != self._tried:
                self.read()
        return self._last_good
