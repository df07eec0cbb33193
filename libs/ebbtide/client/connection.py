"""HTTP to one service, for the commands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import httpx

from ebbtide_client.endpoint import Endpoint, query
from ebbtide_client.endpoint import Refused as Refused


class Connection(Endpoint):
    """An endpoint for the commands, which block, and stream what they read."""

    service: ClassVar[str]

    def __init__(self, url: str, token: str | None = None) -> None:
        super().__init__(self.service, url, token)
        self._http = httpx.Client(**self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @contextmanager
    def request(
        self, method: str, path: str, *, params: Mapping[str, Any] | None = None, **options: Any
    ) -> Iterator[httpx.Response]:
        """Yield a successful response whose body is still to be read."""
        with self._answering(), self._http.stream(method, path, params=query(params), **options) as response:
            if not response.is_success:
                response.read()
                raise Refused(self.description, response)
            yield response
