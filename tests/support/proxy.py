"""A loopback HTTP proxy in front of the test S3 server, which misbehaves on request.

    s3_proxy.inject(throttle, method="PUT", times=2)
    url = s3_proxy.route(s3_url)

A fault is a function of the request and of `forward`, which asks the real server. It returns the
response to send, or None to hang up.
"""

import http.client
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.s3 import ACCESS_KEY, REGION, SECRET_KEY, S3Server

_NOT_FORWARDED = ("host", "expect", "connection", "authorization", "x-amz-date", "x-amz-content-sha256")


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes

    def without(self, *names: str) -> Self:
        return replace(
            self, headers={name: value for name, value in self.headers.items() if name not in names}
        )


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    hang_up_after_bytes: int | None = None


Forward = Callable[[Request], Response]
Fault = Callable[[Request, Forward], Response | None]


def answer(status: int, body: str = "") -> Fault:
    return lambda request, forward: Response(status, body.encode())


def refuse(status: int, code: str) -> Fault:
    return answer(status, f"<Error><Code>{code}</Code><Message>injected</Message></Error>")


throttle = refuse(503, "SlowDown")


def drop(request: Request, forward: Forward) -> None:
    """Hang up before the server has seen the request."""


def drop_answer(request: Request, forward: Forward) -> None:
    """Hang up after the server has carried the request out."""
    forward(request)


def cut_body(request: Request, forward: Forward) -> Response:
    response = forward(request)
    return replace(response, hang_up_after_bytes=len(response.body) // 2)


def delay(seconds: float, release: threading.Event | None = None) -> Fault:
    """Hold the request back for that long, or until `release` is set."""

    def fault(request: Request, forward: Forward) -> Response:
        (release or threading.Event()).wait(seconds)
        return forward(request)

    return fault


def ignore_range(request: Request, forward: Forward) -> Response:
    return forward(request.without("range"))


def strip_conditions(request: Request, forward: Forward) -> Response:
    return forward(request.without("if-match", "if-none-match"))


def discard(request: Request, forward: Forward) -> Response:
    """Acknowledge a put and keep nothing."""
    return Response(200, headers={"etag": '"discarded"'})


def corrupt(request: Request, forward: Forward) -> Response:
    """Acknowledge a put and keep other bytes."""
    body = bytes(byte ^ 1 for byte in request.body[:1]) + request.body[1:]
    return forward(replace(request.without("content-md5"), body=body))


@dataclass
class _Rule:
    fault: Fault
    method: str | None
    containing: str
    times: int | None

    def applies_to(self, request: Request) -> bool:
        wanted = self.method in (None, request.method) and self.containing in unquote(request.target)
        return wanted and self.times != 0


class FaultProxy:
    def __init__(self, upstream: str) -> None:
        self.requests: list[Request] = []
        self._upstream = upstream
        self._rules: list[_Rule] = []
        self._lock = threading.Lock()
        self._server = _Server(self._respond)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def route(self, store_url: str) -> str:
        """The same store, reached through this proxy."""
        assert self._upstream in store_url
        return store_url.replace(self._upstream, self.endpoint)

    def inject(
        self, fault: Fault, method: str | None = None, containing: str = "", times: int | None = None
    ) -> None:
        """Apply the fault to the matching requests: the next `times` of them, or all. Earlier rules win."""
        with self._lock:
            self._rules.append(_Rule(fault, method, containing, times))

    def heal(self) -> None:
        with self._lock:
            self._rules.clear()

    def _respond(self, request: Request) -> Response | None:
        with self._lock:
            self.requests.append(request)
            rule = next((rule for rule in self._rules if rule.applies_to(request)), None)
            if rule is not None and rule.times is not None:
                rule.times -= 1
        return self._forward(request) if rule is None else rule.fault(request, self._forward)

    def _forward(self, request: Request) -> Response:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        # The client's signature covers the very headers that a fault changes.
        headers = request.without(*_NOT_FORWARDED, "content-length").headers
        signed = AWSRequest(request.method, self._upstream + request.target, headers, request.body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(signed)
        connection = http.client.HTTPConnection(urlsplit(self._upstream).netloc, timeout=30)
        try:
            connection.request(request.method, request.target, request.body, dict(signed.headers))
            reply = connection.getresponse()
            return Response(reply.status, reply.read(), {k.lower(): v for k, v in reply.getheaders()})
        finally:
            connection.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, respond: Callable[[Request], Response | None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        # Clients that give up, or are killed, are what this proxy is for. So is a server that is.
        with suppress(ConnectionError, TimeoutError, http.client.IncompleteRead):
            super().handle()

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        whole = len(body) == length
        response = self.server.respond(Request(self.command, self.path, headers, body)) if whole else None
        self.close_connection |= response is None or response.hang_up_after_bytes is not None
        if response is None:
            return
        sent = {k: v for k, v in response.headers.items() if k not in ("connection", "transfer-encoding")}
        if self.command != "HEAD":
            sent["content-length"] = str(len(response.body))
        self.send_response_only(response.status)
        for name, value in sent.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body[: response.hang_up_after_bytes])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def s3_proxy(s3_server: S3Server) -> Iterator[FaultProxy]:
    with FaultProxy(s3_server.endpoint) as proxy:
        yield proxy
