"""HTTP to one service, with every failure turned into an error that names its cause."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from ebbtide_client.errors import EbbtideError, Rejected, Unavailable

_TIMEOUT = httpx.Timeout(120, connect=5)
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_PASSING_STATUSES = (429, 502, 503, 504)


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
        self.may_pass = self.status in _PASSING_STATUSES and self.code != "archive_unconfigured"


class Endpoint:
    """A service's address and token, and the words for its failures. Every HTTP client is made from one."""

    def __init__(self, service: str, url: str, token: str | None) -> None:
        address = httpx.URL(url)
        self.description = f"{service} at {address.copy_with(username=None, password=None)}"
        self._advice = f"check its address (EBBTIDE_{service.upper()}_URL)"
        self._options: dict[str, Any] = {
            "base_url": address,
            "headers": {"Authorization": f"Bearer {token}"} if token else None,
            "timeout": _TIMEOUT,
            # A proxy named in the environment has a loopback of its own.
            "trust_env": address.host not in _LOOPBACK,
        }

    def unexpected_answer(self) -> Rejected:
        return Rejected(
            f"the answer of {self.description} is cut short or not Ebbtide's; {self._advice}", "bad_answer"
        )

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol) as error:
            raise Unavailable(
                f"can't reach {self.description} ({error}); start it with `ebbtide up`, or {self._advice}"
            ) from None
        except httpx.RequestError as error:
            raise Unavailable(
                f"{self.description} broke off before its answer was complete "
                f"({str(error) or type(error).__name__})"
            ) from None


def query(params: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Without those that are None, which httpx would send as empty."""
    return {name: value for name, value in (params or {}).items() if value is not None} or None
