"""The obstore back end, against the GCS double unless a test says otherwise."""

import itertools
import json
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from dataclasses import replace

import pytest

from ebbtide.config.urls import parse_store_url
from ebbtide.stores import access, cloud
from ebbtide.stores.base import InColdStorage, ShortRead, StoreDenied, StoreError
from ebbtide.stores.destructive import Deleter
from ebbtide.stores.retry import Retry
from ebbtide.telemetry.store_metrics import StoreMetrics
from tests.support import proxy
from tests.support.gcs import GENERATION_MATCH, Blob, GcsDouble
from tests.support.ports import free_port
from tests.support.unlocked import open_deleter

AT_ONCE = Retry(first_wait_seconds=0)


@pytest.fixture
async def store(gcs_url: str, metrics: StoreMetrics) -> AsyncIterator[Deleter]:
    async with open_deleter(parse_store_url(gcs_url), metrics, retry=AT_ONCE) as opened:
        yield opened


@pytest.fixture
def blobs(gcs: GcsDouble, gcs_url: str) -> dict[str, Blob]:
    return gcs.buckets[parse_store_url(gcs_url).bucket]


def test_neither_sdk_is_imported_until_a_store_needs_it() -> None:
    check = "import sys, ebbtide.stores.factory; assert not {'obstore', 'aioboto3'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_writes_carry_generation_preconditions_and_exact_names(
    store: Deleter, gcs: GcsDouble, blobs: dict[str, Blob]
) -> None:
    key = "execution_id=a%2Fb~0/manifest.json"
    await store.create(key, b"first")
    generation = blobs[f"log/{key}"].generation
    stored = await store.get(key)
    assert stored is not None and await store.replace(key, b"0123456789", stored.version)
    assert await store.get_range(key, 2, 3) == b"234"
    create, _, swap, ranged = gcs.requests
    assert (create.headers[GENERATION_MATCH], swap.headers[GENERATION_MATCH]) == ("0", str(generation))
    assert ranged.headers["range"] == "bytes=2-4"
    assert {request.headers.get("authorization") for request in gcs.requests} <= {None, "Bearer anonymous"}


async def test_credentials_are_sent_where_they_are_given(
    store: Deleter, gcs: GcsDouble, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "dummy")
    await store.create("a", b"x")
    assert gcs.requests[0].headers["authorization"] == "Bearer dummy"


async def test_anonymous_access_to_a_cloud_is_refused_before_any_request(
    store: Deleter, gcs: GcsDouble, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(access, "provider_of", lambda scheme, endpoint: "google")
    monkeypatch.setenv("GOOGLE_SKIP_SIGNATURE", "true")
    with pytest.raises(StoreDenied, match="anonymous access to a cloud host is refused"):
        await store.get("a")
    assert gcs.requests == []


@pytest.mark.parametrize(
    ("fault", "kind", "attempts"),
    [
        (proxy.throttle, StoreError, 6),
        (proxy.drop, StoreError, 6),
        (proxy.refuse(409, "ConditionalRequestConflict"), StoreError, 6),
        (proxy.refuse(409, "ContainerBeingDeleted"), StoreError, 1),
        (proxy.refuse(403, "AccessDenied"), StoreDenied, 1),
    ],
)
async def test_a_failed_create_is_an_error_and_only_we_retry_it(
    store: Deleter, gcs: GcsDouble, fault: proxy.Fault, kind: type[StoreError], attempts: int
) -> None:
    gcs.inject(fault)
    with pytest.raises(kind):
        await store.create("a", b"x")
    assert len(gcs.requests) == attempts


@pytest.mark.parametrize("fault", [proxy.drop, proxy.cut_body, proxy.answer(404, "<html>Not found</html>")])
async def test_a_broken_read_is_neither_absent_nor_shorter(
    store: Deleter, gcs: GcsDouble, fault: proxy.Fault
) -> None:
    await store.create("a", b"0123456789")
    gcs.inject(fault)
    with pytest.raises(StoreError):
        await store.get("a")


@pytest.mark.parametrize("fault", [proxy.drop, proxy.cut_body])
async def test_a_read_that_breaks_off_is_tried_again(
    store: Deleter, gcs: GcsDouble, fault: proxy.Fault
) -> None:
    await store.create("a", b"0123456789")
    gcs.inject(fault, times=2)
    assert await store.get_range("a", 2, 6) == b"234567"


def shorten(request: proxy.Request, forward: proxy.Forward) -> proxy.Response:
    response = forward(request)
    return replace(response, body=response.body[:-1])


def shift(request: proxy.Request, forward: proxy.Forward) -> proxy.Response:
    return forward(replace(request, headers=request.headers | {"range": "bytes=1-6"}))


@pytest.mark.parametrize("fault", [proxy.ignore_range, shorten, shift])
async def test_a_wrong_range_is_a_short_read(store: Deleter, gcs: GcsDouble, fault: proxy.Fault) -> None:
    await store.create("a", b"0123456789")
    gcs.inject(fault)
    with pytest.raises(ShortRead):
        await store.get_range("a", 2, 6)


async def test_a_listing_goes_on_through_short_empty_and_failed_pages(
    store: Deleter, gcs: GcsDouble, blobs: dict[str, Blob]
) -> None:
    keys = [f"id=%F0~{n:04}" for n in range(2500)]
    blobs |= {f"log/{key}": Blob(b"x", 1) for key in keys}
    gcs.page_sizes = itertools.cycle([0, 1000, 3, 0, 0, 400])
    gcs.inject(lambda request, forward: forward(request), times=3)
    gcs.inject(proxy.throttle, times=1)
    assert [entry.key async for entry in store.list()] == keys


async def test_a_listing_fetches_only_the_stretch_that_was_asked_for(
    store: Deleter, gcs: GcsDouble, blobs: dict[str, Blob]
) -> None:
    blobs |= {f"log/id=%F0~{n:04}": Blob(b"x", 1) for n in range(5000)}
    found = [entry.key async for entry in store.list("id=%F0~200", "id=%F0~2007")]
    assert found == ["id=%F0~2008", "id=%F0~2009"]
    assert len(gcs.requests) == 1


async def test_a_consoles_folders_are_not_listed(store: Deleter, blobs: dict[str, Blob]) -> None:
    blobs |= {f"log/{name}": Blob(b"", 1) for name in ("", "a-b", "a/", "a/b")}
    assert [entry.key async for entry in store.list()] == ["a-b", "a/b"]


async def test_a_denied_delete_is_named_and_holds_up_no_other(
    store: Deleter, gcs: GcsDouble, blobs: dict[str, Blob]
) -> None:
    keys = ["kept", *map(str, range(40))]
    blobs |= {f"log/{key}": Blob(b"x", 1) for key in keys}
    gcs.inject(proxy.refuse(403, "AccessDenied"), containing="kept")
    with pytest.raises(StoreDenied, match="delete kept: AccessDenied"):
        await store.delete(keys)
    assert list(blobs) == ["log/kept"]


async def test_a_silent_server_is_given_up_on_after_two_attempts(
    store: Deleter, gcs: GcsDouble, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(cloud, "_REQUEST_SECONDS", 0.1)
    release = threading.Event()
    gcs.inject(proxy.delay(30, release))
    with pytest.raises(StoreError, match=r"no answer in time.*tried 2 times"):
        await store.get("a")
    release.set()


async def test_an_error_does_not_show_a_shared_access_signature(
    metrics: StoreMetrics, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "dummy")
    monkeypatch.setenv("AZURE_STORAGE_SAS_KEY", "sv=1&sig=hidden")
    url = parse_store_url(f"az://container?endpoint=http://127.0.0.1:{free_port()}")
    async with open_deleter(url, metrics, retry=AT_ONCE) as store:
        with pytest.raises(StoreError, match="tried 6 times") as raised:
            await store.get("a")
    assert "hidden" not in str(raised.value)


async def test_an_s3_urls_endpoint_beats_the_variables(
    s3_url: str, metrics: StoreMetrics, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    async with open_deleter(parse_store_url(f"{s3_url}&driver=obstore"), metrics, retry=AT_ONCE) as store:
        assert await store.create("a", b"x")


@pytest.mark.parametrize("status", [200, 400])
async def test_workload_identity_federation_exchanges_its_token_once(
    store, gcs, tmp_path, monkeypatch, status
):
    class TokenService(proxy.FaultProxy):
        def _forward(self, request):
            granted = {"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}
            answer = granted if status == 200 else {"error": "invalid_grant"}
            return proxy.Response(status, json.dumps(answer).encode(), {"content-type": "application/json"})

    with TokenService(upstream="") as service:
        (tmp_path / "token").write_text("from-the-cluster")
        account = {
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{service.endpoint}/v1/token",
            "credential_source": {"file": str(tmp_path / "token")},
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        # Whatever else the library might ask of Google would end here too.
        monkeypatch.setenv("https_proxy", service.endpoint)
        if status == 400:
            with pytest.raises(StoreDenied, match=r"gave no token.*invalid_grant"):
                await store.create("a", b"x")
            assert gcs.requests == []
            return
        assert await store.create("a", b"x")
        assert (await store.get("a")).data == b"x"
        (exchange,) = service.requests
    assert b"subject_token=from-the-cluster" in exchange.body
    assert b"cloud-platform" in exchange.body
    assert {request.headers["authorization"] for request in gcs.requests} == {"Bearer granted"}


@pytest.mark.parametrize(("status", "code"), [(403, "InvalidObjectState"), (409, "BlobArchived")])
async def test_an_object_in_a_cold_tier_is_neither_denied_nor_absent(store, gcs, monkeypatch, status, code):
    body = f"<Error><Code>{code}</Code><Message>Restore it first</Message></Error>".encode()
    monkeypatch.setattr(gcs, "_forward", lambda request: proxy.Response(status, body, {}))
    with pytest.raises(InColdStorage, match=code):
        await store.get("a")
    assert len(gcs.requests) == 1
