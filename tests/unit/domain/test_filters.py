from urllib.parse import parse_qsl

import pytest

from ebbtide.domain import stats
from ebbtide.domain.errors import UsageError
from ebbtide.domain.filters import FILTERS, ORDERS, Filters, Order, read_search
from ebbtide.domain.times import DAY, SECOND, format_time
from ebbtide_client.shapes import Listing


def read(query):
    return read_search(parse_qsl(query, keep_blank_values=True), others=("limit",))


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("2024", "2024-01-01T00:00:00Z", "2024-12-31T23:59:59.999999Z"),
        ("2024-02", "2024-02-01T00:00:00Z", "2024-02-29T23:59:59.999999Z"),
        ("9999-12-31", "9999-12-31T00:00:00Z", "9999-12-31T23:59:59.999999Z"),
        ("2024-03-04T12:00:00+02:00", "2024-03-04T10:00:00Z", "2024-03-04T10:00:00Z"),
    ],
)
def test_a_date_spans_its_year_month_or_day(text, first, last):
    filters = read(f"ended_from={text}&ended_to={text}").filters
    assert (format_time(filters.ended_from), format_time(filters.ended_to)) == (first, last)


def test_values_are_read_as_people_write_them():
    search = read("status=Failed,+running&status=failed&held=True&min_seconds=.5&max_seconds=1e3&order=ASC")
    assert search.filters == Filters(
        statuses=("failed", "running"), held=True, shortest=SECOND // 2, longest=1000 * SECOND
    )
    assert (search.order, search.warnings) == (Order("started", ascending=True), [])


@pytest.mark.parametrize(
    "query",
    [
        *(f"min_seconds={text}" for text in ("-1", "nan", "inf", "1e999", "5m", "", "9&max_seconds=8")),
        *(f"ended_to={text}" for text in ("0000", "2023-02-29", "2024-13", "24", "2024-03-04T12:00:00")),
        *("ended_from=2025&ended_to=2024", "status=done", "status=failed,", "held=maybe", "sort=name"),
        *("order=up", "kind=", "kind=a&kind=b", "id_prefix=%00", "label=k", "label=k:v&" * 17),
        "workflow_like=" + "*" * 2000,
    ],
    ids=lambda query: query[:40],
)
def test_a_senseless_value_is_refused_by_name(query):
    with pytest.raises(UsageError, match=f"`{query.partition('=')[0]}`"):
        read(query)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *[(name, "workflow") for name in ("worklfow", "Workflow", "workflows", "workflow_id")],
        *[
            ("state", "status"),
            ("labels", "label"),
            ("parentId", "parent_id"),
            ("ot", "to"),
            ("form", "from"),
        ],
        *[("started_from", "from"), ("min-seconds", "min_seconds"), ("sort_by", "sort"), ("limt", "limit")],
        *[("ended_before", "ended_to"), ("endedAfter", "ended_from"), ("started_before", "to")],
        *[("start", "from"), ("start_date", "from"), ("completed_before", "ended_to")],
    ],
)
def test_a_near_miss_is_refused(name, meant):
    with pytest.raises(UsageError, match=f"did you mean `{meant}`"):
        read(f"{name}=x")


def test_what_the_first_release_took_is_only_a_warning():
    search = read("_=1&format=json&token=x&workflow=&parent_id=a&parent_id=b&from=2025-01-01&to=2024-01-01")
    assert (search.filters.workflow, search.filters.parent_id) == (None, "b")
    named = [warning.replace("`", "'").split("'")[1] for warning in search.warnings]
    assert named == ["_", "format", "token", "workflow", "parent_id", "from"]


def test_the_client_takes_every_filter_and_order():
    names = {name.removeprefix("started_").replace("labels", "label") for name in Listing.__annotations__}
    assert names == {each.name for each in (*FILTERS, *ORDERS)}


def test_percentiles_are_by_nearest_rank_and_leave_out_the_running():
    ended = [("w", -1, "failed" if n <= 10 else "completed", n * SECOND) for n in range(200, 0, -1)]
    answer = stats.summarise([*ended, ("", DAY, "running", None)], ["workflow", "day"])
    assert [answer["total"][f"{name}_seconds"] for name in stats.PERCENTILES] == [100, 180, 190, 198, 200]
    assert [
        (each["workflow"], each["failure_rate"], each["p50_seconds"]) for each in answer["by_workflow"]
    ] == [
        (None, None, None),
        ("w", 0.05, 100),
    ]
    assert [each["day"] for each in answer["by_day"]] == ["1969-12-31", "1970-01-02"]


def test_too_many_groups_are_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(stats, "MAX_GROUPS", 2)
    samples = [(name, 0, "running", None) for name in "abc"]
    with pytest.raises(UsageError, match="over 2 workflows match; add a filter, or group by day"):
        stats.summarise(samples, ["workflow", "day"])
    assert stats.summarise(samples, ["day"])["total"]["running"] == 3
