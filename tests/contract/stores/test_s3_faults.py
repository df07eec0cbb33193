import asyncio
import threading
from collections.abc import AsyncIterator
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry

from ebbtide.config.urls import parse_store_url
from ebbtide.stores import s3
from ebbtide.stores.base import InColdStorage, ShortRead, StoreDenied, StoreError, StoreFull
from ebbtide.stores.destructive import Deleter
from ebbtide.stores.factory import open_reader, open_writer
from ebbtide.stores.retry import Retry
from ebbtide.telemetry.store_metrics import StoreMetrics
from tests.support import proxy
from tests.support.ports import free_port
from tests.support.proxy import FaultProxy
from tests.support.unlocked import open_deleter


@pytest.fixture
def waits() -> list[float]:
    return []


@pytest.fixture
async def store(
    s3_url: str, s3_proxy: FaultProxy, metrics: StoreMetrics, waits: list[float]
) -> AsyncIterator[Deleter]:
    async def sleep(seconds: float) -> None:
        waits.append(seconds)

    draws = iter([0.0, 1.0, 0.5] * 10)
    retry = Retry(random=lambda: next(draws), sleep=sleep)
    async with open_deleter(parse_store_url(s3_proxy.route(s3_url)), metrics, retry=retry) as opened:
        yield opened


def page(keys: list[str], token: str = "", truncated: bool = True) -> proxy.Fault:
    contents = "".join(f"<Contents><Key>log/{key}</Key><Size>1</Size></Contents>" for key in keys)
    more = f"<IsTruncated>{str(truncated).lower()}</IsTruncated>"
    more += f"<NextContinuationToken>{token}</NextContinuationToken>"
    return proxy.answer(200, f"<ListBucketResult>{more}{contents}</ListBucketResult>")


async def test_opening_makes_no_request(store: Deleter, s3_proxy: FaultProxy) -> None:
    assert s3_proxy.requests == []


@pytest.mark.parametrize(
    "fault", [proxy.throttle, proxy.answer(502, "<html>"), proxy.refuse(409, "ConditionalRequestConflict")]
)
async def test_a_put_is_retried_after_growing_random_waits_and_timed_once(
    store: Deleter, s3_proxy: FaultProxy, waits: list[float], registry: CollectorRegistry, fault: proxy.Fault
) -> None:
    s3_proxy.inject(fault, times=3)
    assert await store.create("a", b"data")
    assert waits == pytest.approx([0.05, 0.2, 0.3])
    assert registry.get_sample_value("ebbtide_object_store_put_seconds_count") == 1
    assert registry.get_sample_value("ebbtide_store_bytes_written_total") == 4


async def test_retries_are_bounded(store: Deleter, s3_proxy: FaultProxy, registry: CollectorRegistry) -> None:
    s3_proxy.inject(proxy.throttle)
    with pytest.raises(StoreError, match=r"SlowDown.*tried 6 times"):
        await store.create("a", b"data")
    assert len(s3_proxy.requests) == 6
    assert (
        registry.get_sample_value("ebbtide_object_store_put_total", {"backend": "s3", "outcome": "failed"})
        == 1
    )
    assert registry.get_sample_value("ebbtide_store_bytes_written_total") == 0


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (403, "AccessDenied", StoreDenied),
        (403, "InvalidObjectState", InColdStorage),
        (507, "XMinioStorageFull", StoreFull),
    ],
)
async def test_a_refusal_is_named_and_not_retried(
    store: Deleter, s3_proxy: FaultProxy, status: int, code: str, kind: type[StoreError]
) -> None:
    s3_proxy.inject(proxy.refuse(status, code))
    with pytest.raises(kind, match=code):
        await store.create("a", b"data")
    assert len(s3_proxy.requests) == 1


async def test_a_create_whose_answer_was_lost_finds_its_own_object(
    store: Deleter, s3_proxy: FaultProxy
) -> None:
    s3_proxy.inject(proxy.drop_answer, times=1)
    assert not await store.create("a", b"data")
    assert await store.get_range("a", 0, 4) == b"data"


@pytest.mark.parametrize("fault", [proxy.drop, proxy.cut_body, proxy.answer(404, "<html>Not found</html>")])
async def test_a_broken_read_is_neither_absent_nor_shorter(
    store: Deleter, s3_proxy: FaultProxy, fault: proxy.Fault
) -> None:
    await store.create("a", b"0123456789")
    s3_proxy.inject(fault)
    with pytest.raises(StoreError):
        await store.get("a")


@pytest.mark.parametrize("fault", [proxy.drop, proxy.cut_body])
async def test_a_read_that_breaks_off_is_tried_again(
    store: Deleter, s3_proxy: FaultProxy, fault: proxy.Fault
) -> None:
    await store.create("a", b"0123456789")
    s3_proxy.inject(fault, times=2)
    assert await store.get_range("a", 2, 6) == b"234567"


def shorten(request: proxy.Request, forward: proxy.Forward) -> proxy.Response:
    response = forward(request)
    return replace(response, body=response.body[:-1])


@pytest.mark.parametrize("fault", [proxy.ignore_range, proxy.cut_body, shorten])
async def test_a_wrong_range_is_a_short_read(
    store: Deleter, s3_proxy: FaultProxy, fault: proxy.Fault
) -> None:
    await store.create("a", b"0123456789")
    s3_proxy.inject(fault)
    with pytest.raises(ShortRead):
        await store.get_range("a", 2, 6)


async def test_size_is_right_even_where_range_is_ignored(store: Deleter, s3_proxy: FaultProxy) -> None:
    await store.create("a", b"0123456789")
    s3_proxy.inject(proxy.ignore_range)
    assert await store.size("a") == 10


async def test_a_listing_goes_on_through_short_and_empty_pages(store: Deleter, s3_proxy: FaultProxy) -> None:
    keys = [f"{n:04}" for n in range(2500)]
    s3_proxy.inject(page([], "t0"), times=1)
    for number, chunk in enumerate([keys[:1000], keys[1000:1003], [], [], keys[1003:2000]]):
        s3_proxy.inject(page(chunk, f"t{number + 1}"), containing=f"continuation-token=t{number}")
    s3_proxy.inject(page(keys[2000:], truncated=False), containing="continuation-token=t5")
    assert [entry.key async for entry in store.list()] == keys


async def test_a_listing_that_fails_midway_resumes_without_gap_or_repeat(
    store: Deleter, s3_proxy: FaultProxy
) -> None:
    for key in "abc":
        await store.create(key, b"x")
    s3_proxy.inject(page(["a"], "next"), times=1)
    s3_proxy.inject(proxy.throttle, times=2)
    assert [entry.key async for entry in store.list()] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "fault", [page(["a"]), page([], "same"), page(["b", "a"], truncated=False), proxy.answer(200, "<html/>")]
)
async def test_a_listing_that_cannot_be_whole_is_an_error(
    store: Deleter, s3_proxy: FaultProxy, fault: proxy.Fault
) -> None:
    s3_proxy.inject(fault)
    with pytest.raises(StoreError, match="listing"):
        _ = [entry async for entry in store.list()]


async def test_a_denied_key_in_a_bulk_delete_is_named_and_holds_up_no_other(
    store: Deleter, s3_proxy: FaultProxy
) -> None:
    await store.create("last", b"x")
    denial = "<DeleteResult><Error><Key>log/7</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    s3_proxy.inject(proxy.answer(200, denial), times=1)
    with pytest.raises(StoreDenied, match=r"delete 7 \(AccessDenied\)"):
        await store.delete([*map(str, range(1000)), "last"])
    assert await store.get("last") is None


async def test_a_put_names_its_kms_key_and_has_no_checksum_trailer(
    s3_url: str, s3_proxy: FaultProxy, metrics: StoreMetrics
) -> None:
    s3_proxy.inject(proxy.discard)
    async with open_writer(
        parse_store_url(f"{s3_proxy.route(s3_url)}&sse_kms_key=alias/k"), metrics
    ) as store:
        await store.create("a", b"data")
    [put] = s3_proxy.requests
    assert put.body == b"data"
    assert put.headers["x-amz-server-side-encryption"] == "aws:kms"
    assert put.headers["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/k"
    assert "content-md5" in put.headers
    assert not [name for name in put.headers if "checksum" in name or "trailer" in name]


async def test_sixty_four_requests_are_in_flight_at_once(store: Deleter, s3_proxy: FaultProxy) -> None:
    together = threading.Barrier(64, timeout=10)

    def meet(request: proxy.Request, forward: proxy.Forward) -> proxy.Response:
        together.wait()
        return proxy.discard(request, forward)

    s3_proxy.inject(meet)
    assert all(await asyncio.gather(*(store.create(str(n), b"x") for n in range(64))))


async def test_a_silent_server_is_given_up_on_after_two_attempts(
    store: Deleter, s3_proxy: FaultProxy, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(s3, "_FIRST_BYTE_SECONDS", 0.2)
    release = threading.Event()
    s3_proxy.inject(proxy.delay(30, release))
    with pytest.raises(StoreError, match=r"no answer in time.*tried 2 times"):
        await store.get("a")
    release.set()


async def test_an_unreachable_store_is_an_error_after_a_few_seconds_of_waits(metrics: StoreMetrics) -> None:
    waits = []

    async def sleep(seconds: float) -> None:
        waits.append(seconds)

    url = parse_store_url(f"s3://bucket?endpoint=http://127.0.0.1:{free_port()}")
    async with open_reader(url, metrics, retry=Retry(random=lambda: 1.0, sleep=sleep)) as store:
        with pytest.raises(StoreError, match="connect"):
            await store.get("a")
    assert 0 < sum(waits) < 4


async def test_missing_credentials_are_named_and_looked_for_again(store: Deleter) -> None:
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        with pytest.raises(StoreDenied, match="no credentials"):
            await store.get("a")
    assert await store.get("a") is None


@pytest.mark.parametrize(("fault", "kept"), [(proxy.discard, None), (proxy.corrupt, b"1")])
async def test_a_false_acknowledgement_shows_on_reading_back(
    store: Deleter, s3_proxy: FaultProxy, fault: proxy.Fault, kept: bytes | None
) -> None:
    s3_proxy.inject(fault, method="PUT")
    assert await store.create("a", b"0")
    assert await store.get_range("a", 0, 1) == kept


async def test_a_server_that_ignores_conditions_shows_by_creating_twice(
    store: Deleter, s3_proxy: FaultProxy
) -> None:
    s3_proxy.inject(proxy.strip_conditions)
    assert await store.create("a", b"1") and await store.create("a", b"2")
