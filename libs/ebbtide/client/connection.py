"""HTTP to one service, with every failure turned into an error that names its cause."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import Any, ClassVar, Self

import httpx

from ebbtide.domain.errors import EbbtideError

TIMEOUT = httpx.Timeout(120, connect=5)
LOOPBACK = ("127.0.0.1", "::1", "localhost")
PASSING_STATUSES = (429, 502, 503, 504)


class Unreachable(EbbtideError):
    """No whole answer came, so the request may or may not have taken effect."""

    code = "unreachable"


class Refused(EbbtideError):
    """The service answered with an error."""

    def __init__(self, service: str, response: httpx.Response) -> None:
        self.status = response.status_code
        wait = response.headers.get("Retry-After", "")
        self.retry_after_seconds = int(wait) if wait.isdecimal() else 0
        try:
            answer = response.json()
            self.code, detail = str(answer["error"]), str(answer["detail"])
        except (ValueError, KeyError, TypeError):
            detail = f"{service} answered {response.reason_phrase}"
        advice = "; check EBBTIDE_TOKEN" if self.status in (401, 403) else ""
        super().__init__(f"{detail} ({self.status} {self.code}){advice}")


class Connection:
    service: ClassVar[str]

    def __init__(self, url: str, token: str | None = None) -> None:
        address = httpx.URL(url)
        self.description = f"{self.service} at {address.copy_with(username=None, password=None)}"
        self._http = httpx.Client(
            base_url=address,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
            timeout=TIMEOUT,
            # A proxy named in the environment has a loopback of its own.
            trust_env=address.host not in LOOPBACK,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._http.close()

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
    ) -> Iterator[httpx.Response]:
        """Yield a successful response whose body is still to be read."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        try:
            with self._http.stream(
                method, path, params=given or None, headers=headers, content=content
            ) as response:
                if not response.is_success:
                    response.read()
                    raise Refused(self.description, response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol) as error:
            raise Unreachable(
                f"can't reach {self.description} ({error}); start it with `ebbtide up`, "
                f"or set EBBTIDE_{self.service.upper()}_URL"
            ) from None
        except httpx.RequestError as error:
            raise Unreachable(
                f"{self.description} broke off before its answer was complete "
                f"({str(error) or type(error).__name__})"
            ) from None

    def unexpected_answer(self) -> EbbtideError:
        return EbbtideError(
            f"the answer of {self.description} is not Ebbtide's; check EBBTIDE_{self.service.upper()}_URL"
        )
