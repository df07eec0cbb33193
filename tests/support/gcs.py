"""A loopback double of the XML API of Google Cloud Storage, for the requests that Ebbtide makes.

It follows Google's pages "Request preconditions", "List objects" and "HTTP status and error codes
for XML". It checks no credentials. Faults are injected as into the S3 proxy.
"""

import base64
import hashlib
import itertools
import os
import re
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import pytest

from tests.support.proxy import FaultProxy, Forward, Request, Response

GENERATION_MATCH = "x-goog-if-generation-match"


@dataclass(frozen=True)
class Blob:
    data: bytes
    generation: int
    written_at: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}")


def ignore_preconditions(request: Request, forward: Forward) -> Response:
    return forward(request.without(GENERATION_MATCH))


class GcsDouble(FaultProxy):
    def __init__(self) -> None:
        super().__init__(upstream="")
        self.buckets: dict[str, dict[str, Blob]] = {}
        self.page_sizes: Iterator[int] = itertools.repeat(1000)
        self._generations = itertools.count(1_700_000_000_000_000)
        self._state = threading.Lock()

    def new_bucket(self) -> str:
        name = f"test-{uuid.uuid4().hex}"
        self.buckets[name] = {}
        return name

    def new_url(self, prefix: str = "log") -> str:
        return f"gs://{self.new_bucket()}/{prefix}?endpoint={self.endpoint}"

    def _forward(self, request: Request) -> Response:
        path, _, query = request.target.partition("?")
        bucket, _, name = map(unquote, path.removeprefix("/").partition("/"))
        with self._state:
            response = self._serve(request, bucket, name, dict(parse_qsl(query)))
        if request.method == "HEAD":
            return Response(
                response.status, b"", response.headers | {"content-length": str(len(response.body))}
            )
        return response

    def _serve(self, request: Request, bucket: str, name: str, query: dict[str, str]) -> Response:
        blobs = self.buckets.get(bucket)
        if blobs is None:
            return _error(404, "NoSuchBucket")
        if not name:
            listing = request.method == "GET" and query.get("list-type") == "2"
            return self._list(blobs, query) if listing else _error(501, "NotImplemented")
        if request.method == "PUT":
            return self._put(request, blobs, name)
        if name not in blobs:
            return _error(404, "NoSuchKey")
        if request.method == "DELETE":
            del blobs[name]
            return Response(204)
        return _read(blobs[name], request.headers.get("range", ""))

    def _put(self, request: Request, blobs: dict[str, Blob], name: str) -> Response:
        """ETag conditions apply only to reads. Generation 0 matches where there is no live object."""
        if "content-length" not in request.headers:
            return _error(411, "MissingContentLength")
        if (wanted := request.headers.get(GENERATION_MATCH)) is not None:
            if not wanted.isdigit():
                return _error(400, "InvalidArgument")
            if int(wanted) != (blobs[name].generation if name in blobs else 0):
                return _error(412, "PreconditionFailed")
        blobs[name] = Blob(request.body, next(self._generations))
        return Response(200, headers=_describe(blobs[name]))

    def _list(self, blobs: dict[str, Blob], query: dict[str, str]) -> Response:
        after = query.get("start-after", "")
        if token := query.get("continuation-token"):
            after = base64.b64decode(token).decode().partition(":")[2]
        names = sorted(name for name in blobs if name.startswith(query.get("prefix", "")) and name > after)
        page = names[: next(self.page_sizes)]
        truncated = len(page) < len(names)
        body = f"<IsTruncated>{str(truncated).lower()}</IsTruncated>"
        if truncated:
            token = base64.b64encode(f"{uuid.uuid4().hex}:{page[-1] if page else after}".encode()).decode()
            body += f"<NextContinuationToken>{token}</NextContinuationToken>"
        body += "".join(
            f"<Contents><Key>{escape(name)}</Key><Generation>{blobs[name].generation}</Generation>"
            f"<LastModified>{blobs[name].written_at}</LastModified><Size>{len(blobs[name].data)}</Size>"
            "</Contents>"
            for name in page
        )
        return Response(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())


def _read(blob: Blob, byte_range: str) -> Response:
    whole = Response(200, blob.data, _describe(blob))
    span = re.fullmatch(r"bytes=(\d+)-(\d+)", byte_range)
    if span is None:
        return whole
    first, last = int(span[1]), min(int(span[2]), len(blob.data) - 1)
    if first > last:
        return _error(416, "InvalidRange")
    headers = whole.headers | {"content-range": f"bytes {first}-{last}/{len(blob.data)}"}
    return replace(whole, status=206, body=blob.data[first : last + 1], headers=headers)


def _describe(blob: Blob) -> dict[str, str]:
    return {
        "etag": f'"{hashlib.md5(blob.data).hexdigest()}"',
        "last-modified": "Wed, 01 Jan 2020 00:00:00 GMT",
        "x-goog-generation": str(blob.generation),
    }


def _error(status: int, code: str) -> Response:
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return Response(status, body.encode(), {"content-type": "application/xml"})


@pytest.fixture
def gcs(monkeypatch: pytest.MonkeyPatch) -> Iterator[GcsDouble]:
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "GCE_", "SERVICE_ACCOUNT"))]:
        monkeypatch.delenv(name)
    with GcsDouble() as double:
        # Should the client ever look for the machine's identity, it finds only the double.
        for name in ("GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, double.endpoint.removeprefix("http://"))
        yield double


@pytest.fixture
def gcs_url(gcs: GcsDouble) -> str:
    """The store URL of a fresh bucket."""
    return gcs.new_url()
