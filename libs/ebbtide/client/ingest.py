"""Appending to ingest, and waiting out a full tail or a restart."""

import random
import time
from collections.abc import Callable

import msgspec

from ebbtide.client.connection import PASSING_STATUSES, Connection, Refused, Unreachable

RETRY_SECONDS = 120.0

# A service that never answered is more likely a wrong address than a restart.
_FIRST_CONTACT_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 5.0


class _Receipt(msgspec.Struct):
    accepted: int


class Ingest(Connection):
    service = "ingest"
    log_id = ""
    """Which log, in which of its lives, gave the last answer."""
    _has_answered = False

    def append(
        self,
        lines: bytes,
        *,
        retry_seconds: float = RETRY_SECONDS,
        on_first_wait: Callable[[str], None] = lambda reason: None,
    ) -> int:
        """Return once JSON lines are durable. Each event needs an id, since it may be sent twice."""
        started = time.monotonic()
        attempts = 0
        while True:
            try:
                return self._post(lines)
            except (Refused, Unreachable) as error:
                wait = min(0.1 * 2 ** min(attempts, 10), _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
                if isinstance(error, Refused):
                    if error.status not in PASSING_STATUSES:
                        raise
                    self._has_answered = True
                    wait = max(wait, error.retry_after_seconds)
                patience = retry_seconds if self._has_answered else min(retry_seconds, _FIRST_CONTACT_SECONDS)
                left = started + patience - time.monotonic()
                if left <= 0:
                    raise
                if not attempts:
                    on_first_wait(f"{error}; trying again for up to {patience:g} seconds")
            attempts += 1
            time.sleep(min(wait, left))

    def identify(self, *, retry_seconds: float, on_first_wait: Callable[[str], None]) -> str:
        self.append(b"[]", retry_seconds=retry_seconds, on_first_wait=on_first_wait)
        return self.log_id

    def _post(self, lines: bytes) -> int:
        headers = {"Content-Type": "application/x-ndjson"}
        with self.request("POST", "/api/events", headers=headers, content=lines) as response:
            self._has_answered, self.log_id = True, response.headers.get("Ebbtide-Log", "")
            try:
                return msgspec.json.decode(response.read(), type=_Receipt).accepted
            except msgspec.DecodeError:
                raise self.unexpected_answer() from None
