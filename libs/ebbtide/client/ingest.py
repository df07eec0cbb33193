"""Appending to ingest, and waiting out a full tail or a restart."""

from collections.abc import Callable

import msgspec
from tenacity import Retrying

from ebbtide.client.connection import Connection, Refused
from ebbtide.client.patience import patiently
from ebbtide_client.errors import Unavailable

RETRY_SECONDS = 120.0

# A service that never answered is more likely a wrong address than a restart.
_FIRST_CONTACT_SECONDS = 10.0


class _Receipt(msgspec.Struct):
    """Ingest's answer to an append."""

    accepted: int


class Ingest(Connection):
    """Ingest, as the commands append to it."""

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

        def patience_seconds() -> float:
            return retry_seconds if self._has_answered else min(retry_seconds, _FIRST_CONTACT_SECONDS)

        def on_wait(error: BaseException, failures: int) -> None:
            if failures == 1:
                on_first_wait(f"{error}; trying again for up to {patience_seconds():g} seconds")

        return patiently(Retrying, self._may_pass, patience_seconds, on_wait)(self._post, lines)

    def identify(self, *, retry_seconds: float, on_first_wait: Callable[[str], None]) -> str:
        self.append(b"[]", retry_seconds=retry_seconds, on_first_wait=on_first_wait)
        return self.log_id

    def _may_pass(self, error: BaseException) -> bool:
        if isinstance(error, Refused) and error.may_pass:
            self._has_answered = True
            return True
        return isinstance(error, Unavailable)

    def _post(self, lines: bytes) -> int:
        headers = {"Content-Type": "application/x-ndjson"}
        with self.request("POST", "/api/events", headers=headers, content=lines) as response:
            self._has_answered, self.log_id = True, response.headers.get("Ebbtide-Log", "")
            try:
                return msgspec.json.decode(response.read(), type=_Receipt).accepted
            except msgspec.DecodeError:
                raise self.unexpected_answer() from None
