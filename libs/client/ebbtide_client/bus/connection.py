"""One connection to NATS, whose failures all name their cause."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import nats.errors
from nats.aio.client import Client

from ebbtide_client.bus.cluster import NO_STREAM, is_final
from ebbtide_client.bus.credentials import inbox_prefix, sign_in
from ebbtide_client.bus.failed_writes import FailedWrites
from ebbtide_client.bus.settings import NatsSettings
from ebbtide_client.bus.stream import BusError
from ebbtide_client.rules.backoff import backoff_seconds

log = logging.getLogger("ebbtide.bus.connection")  # The name that applications have configured.

REQUEST_TIMEOUT_SECONDS = 10.0
_READS = ("STREAM.INFO.", "STREAM.MSG.GET.")
_DENIALS_TO_BELIEVE = 3
_DENIED = re.compile(r'permissions violation for \w+ to "([^"]+)"', re.IGNORECASE)


class ApiError(BusError):
    """JetStream answered a request with an error."""

    def __init__(self, number: int, description: str) -> None:
        super().__init__(f"NATS answered: {description}")
        self.number = number


class Connection:
    """A connection to NATS."""

    def __init__(self, settings: NatsSettings, name: str) -> None:
        self.address = re.sub(r"//[^,]*@", "//", settings.nats_url)
        self.failed_writes = FailedWrites()
        self.lost = asyncio.Event()
        """Set when only a new connection, with the credentials read afresh, can help."""
        self._opened = False
        self._last_error = ""
        self._denied: dict[str, str] = {}
        self._refusals: asyncio.Queue[str] | None = None
        self._settings = settings
        self._options: dict[str, Any] = {
            "name": f"{settings.log}-{name}",
            "inbox_prefix": inbox_prefix(settings),
            "error_cb": self._on_error,
            "closed_cb": self._on_closed,
            "disconnected_cb": self._on_disconnected,
            "max_reconnect_attempts": -1,
            "reconnect_time_wait": 0.25,
            "ping_interval": 10,
            "pending_size": 64 * 1024 * 1024,
            "drain_timeout": 2,
        }
        self.client = Client()

    @property
    def connected(self) -> bool:
        return self.client.is_connected

    @property
    def clustered(self) -> bool:
        # nats-py offers the server's greeting in no public way.
        return bool(self.client._server_info.get("cluster"))

    @property
    def epoch(self) -> int:
        return int(self.client.stats["reconnects"])

    @property
    def why_lost(self) -> str:
        cause = self.client.last_error or self._last_error
        return f"NATS at {self.address} has shut this connection out: {cause}"

    def is_denied(self, subject: str) -> bool:
        return subject.lower() in self._denied

    async def open(self, timeout_seconds: float) -> None:
        try:
            self.client = await asyncio.wait_for(self._connect(), timeout_seconds)
            self._opened = True
        # uvloop raises RuntimeError at a write to a connection that has just been reset.
        except (asyncio.TimeoutError, OSError, RuntimeError, nats.errors.Error) as error:
            raise BusError(f"NATS at {self.address} can't be reached: {self._last_error or error}") from None

    async def close(self) -> None:
        # If the server goes meanwhile, the drain fails in many ways, and leaves the client reconnecting.
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._drain(), 3)
        if self.client.is_reconnecting or self.client.is_connected:
            # If the server had just gone, the timeout above cancelled a future that this awaits too.
            await asyncio.gather(self.client.close(), return_exceptions=True)

    @contextlib.contextmanager
    def answering(self, subject: str) -> Iterator[None]:
        """Turn the client's errors into ours. Nothing is queued while offline, to be sent who knows when."""
        if not self.connected:
            raise BusError(f"NATS at {self.address} can't be reached")
        # Python 3.10 does not count a task's cancellations.
        cancelling = getattr(asyncio.current_task(), "cancelling", lambda: 0)
        cancellations = cancelling()
        try:
            yield
        except (asyncio.TimeoutError, OSError, nats.errors.Error) as error:
            # A denied permission looks like a timeout: the reason goes only to the error callback.
            cause = self._denied.pop(subject.lower(), None) or str(error) or "no answer in time"
            raise BusError(f"NATS at {self.address} failed on {subject}: {cause}") from None
        finally:
            # nats-py waits with Python 3.11's `wait_for`, which drops a cancellation that meets an answer.
            if cancelling() > cancellations:
                raise asyncio.CancelledError

    @contextlib.contextmanager
    def refusals(self) -> Iterator[asyncio.Queue[str]]:
        """Hand over the server's permission errors, in order, in place of logging them."""
        self._refusals = asyncio.Queue()
        try:
            yield self._refusals
        finally:
            self._refusals = None

    async def api(
        self,
        operation: str,
        request: Mapping[str, Any] | None = None,
        timeout_seconds: float = REQUEST_TIMEOUT_SECONDS,
    ) -> dict[str, Any]:
        """Call JetStream's API, whose answers hold more than nats-py passes on."""
        subject = f"$JS.API.{operation}"
        with self.answering(subject):
            body = msgspec.json.encode(request) if request else b""
            if self.clustered and operation.startswith(_READS):
                answer = await self._read_from_leader(subject, body, timeout_seconds)
            else:
                reply = await self.client.request(subject, body, timeout=timeout_seconds)
                answer = msgspec.json.decode(reply.data, type=dict[str, Any])
        if error := answer.get("error"):
            raise ApiError(error.get("err_code", 0), error.get("description", ""))
        return answer

    def trace_headers(self) -> dict[str, str]:
        """What every appended message carries."""
        return {}

    async def _connect(self) -> Client:
        way = sign_in(self._settings)
        return await nats.connect(
            self._settings.nats_url.split(","),
            tls=way.tls,
            user=way.user,
            password=way.password,
            token=way.token,
            user_credentials=way.creds,
            **self._options,
        )

    async def _drain(self) -> None:
        await self.client.drain()

    async def _read_from_leader(self, subject: str, body: bytes, timeout_seconds: float) -> dict[str, Any]:
        """Several servers may answer, the wrong one first, and during an election none: hear all, and repeat.

        A wiped server denies a stream until it has made its copy, so a denial counts only if it is
        repeated and nobody says otherwise.
        """
        loop = asyncio.get_running_loop()
        deadline, silences = loop.time() + timeout_seconds, 0
        doubted: list[dict[str, Any]] = []
        inbox = await self.client.subscribe(self.client.new_inbox())
        try:
            while loop.time() < deadline and self.connected:
                await self.client.publish(subject, body, inbox.subject)
                again_at = min(loop.time() + backoff_seconds(silences, 1.0, first_seconds=0.2), deadline)
                with contextlib.suppress(nats.errors.TimeoutError):
                    while (left := again_at - loop.time()) > 0:
                        if data := (await inbox.next_msg(timeout=left)).data:
                            answer = msgspec.json.decode(data, type=dict[str, Any])
                            if is_final(answer):
                                return answer
                            doubted.append(answer)
                denials = sum(each.get("error", {}).get("err_code") == NO_STREAM for each in doubted)
                if denials == len(doubted) >= _DENIALS_TO_BELIEVE:
                    return doubted[-1]
                silences += not doubted
        finally:
            with contextlib.suppress(nats.errors.Error):
                await inbox.unsubscribe()
        raise asyncio.TimeoutError("the stream has no leader that answers")

    async def _on_closed(self) -> None:
        """nats-py never reconnects after an error that the server ends a connection with."""
        self.lost.set()

    async def _on_disconnected(self) -> None:
        """This runs in the task that reconnects. If that dies, as of uvloop's error, nothing tries again."""

        def ended(task: "asyncio.Task[Any]") -> None:
            if not task.cancelled() and (error := task.exception()):
                self._last_error = f"reconnecting failed ({error})"
                self.lost.set()

        if self._opened and self.client.is_reconnecting and (task := asyncio.current_task()):
            task.add_done_callback(ended)

    async def _on_error(self, error: Exception) -> None:
        text = str(error) or type(error).__name__
        shut_out = "authorization violation" in text.lower() or isinstance(
            error, ssl.SSLCertVerificationError
        )
        if shut_out and self._opened:
            # It would go on offering the same password, and trusting the same authority, for ever.
            self.lost.set()
        if self._refusals is not None and "permissions violation" in text.lower():
            self._refusals.put_nowait(text)
            return
        if denied := _DENIED.search(text):
            self._denied[denied[1].lower()] = text
        if text != self._last_error:
            log.log(logging.WARNING if self.client.is_connected else logging.DEBUG, "NATS: %s", text)
        self._last_error = text
