"""How `ebbtide sql` takes a query, and gives its answer."""

import csv
import io
import json
import signal
import subprocess
from base64 import b64encode
from datetime import datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from ebbtide.cli import sql as command
from ebbtide.export.destination import BROKEN_OFF
from tests.services.export.asking import invoke
from tests.support.system import EBBTIDE, environment

MARKER = {"format": 1, "log_id": "l", "role": "archive", "shard_count": 1, "store_id": "s"}


@pytest.fixture
def sql(tmp_path):
    """On an empty archive."""
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive/ebbtide.json").write_text(json.dumps(MARKER))
    return lambda *arguments, **how: invoke("sql", "--data-dir", tmp_path, *arguments, **how)


def test_a_table_is_aligned_and_cannot_act_on_the_terminal(sql):
    query = "SELECT * FROM (VALUES (7, 'a' || chr(27) || '[2J'), (1000, NULL)) t(n, \"b\nc\")"
    assert sql(query).stdout == "   n  b\\nc\n   7  a\\x1b[2J\n1000  NULL\n"
    assert sql("SELECT workflow FROM executions").stdout == "workflow\n"
    plan = sql("EXPLAIN FROM events").stdout
    assert plan.count("\n") > 2 and "\\n" not in plan


def test_a_short_table_is_aligned_though_its_rows_come_in_several_batches(sql):
    printed = sql("SELECT 'a' AS a, 1 AS n UNION ALL SELECT 'longer', 2").stdout
    assert printed == "a       n\na       1\nlonger  2\n"


def test_json_keeps_every_digit_and_every_column(sql):
    query = """SELECT 9007199254740993 AS a, 12.50 AS a, '{"x":\n0.1000000000000000000001}'::JSON AS body,
        ['nan'::DOUBLE, '-inf'] AS odd, 'NaN' AS text, TIMESTAMP '2020-01-02 03:04:05' AS time,
        TIMESTAMPTZ '2020-01-02 03:04:05+01' AS zoned, MAP {'k': 'v'} AS labels, NULL AS nothing"""
    (line,) = sql(query, "--json").stdout.splitlines()
    assert json.loads(line, parse_float=Decimal) == {
        "a": 9007199254740993,
        "a_1": Decimal("12.5"),
        "body": {"x": Decimal("0.1000000000000000000001")},
        "odd": [None, None],
        "text": "NaN",
        "time": "2020-01-02T03:04:05Z",
        "zoned": "2020-01-02T02:04:05Z",
        "labels": {"k": "v"},
        "nothing": None,
    }


def test_in_csv_text_stays_text_and_a_number_a_number(sql):
    query = """SELECT '=1+1' AS "=heading", '007' AS id, 'a;@b' AS c, -1.5 AS n, DATE '2020-01-02' AS day,
        ['x;=1'] AS list, '-1'::JSON AS body, '+x'::ENUM('+x') AS e, 'a"' || chr(10) AS q, NULL AS nothing"""
    assert list(csv.reader(io.StringIO(sql(query, "--csv").stdout_bytes.decode("utf-8-sig")))) == [
        ["'=heading", "id", "c", "n", "day", "list", "body", "e", "q", "nothing"],
        ["'=1+1", "'007", "a;'@b", "-1.5", "2020-01-02", '["x\\u003b=1"]', "'-1", "'+x", 'a"\\u000a', ""],
    ]
    assert "and cut: 1" in sql("SELECT repeat('x', 40000)", "--csv").stderr


def test_a_file_has_the_format_of_its_ending_and_every_row_in_order(sql, tmp_path):
    query = "SELECT range AS n, TIMESTAMP '2020-01-02' AS time FROM range(5000) ORDER BY n DESC"
    for name in ("it's.parquet", "a.CSV", "a.jsonl"):
        assert sql(query, "--output", tmp_path / name).stdout == ""
    numbers, day = list(range(4999, -1, -1)), datetime.fromisoformat("2020-01-02")
    assert pq.read_table(tmp_path / "it's.parquet").to_pydict() == {"n": numbers, "time": [day] * 5000}
    assert [int(row[0]) for row in csv.reader((tmp_path / "a.CSV").read_text().splitlines()[1:])] == numbers
    assert [json.loads(line)["n"] for line in (tmp_path / "a.jsonl").read_text().splitlines()] == numbers
    sql("SELECT error('no')", "--output", tmp_path / "it's.parquet", status=2)
    assert pq.read_metadata(tmp_path / "it's.parquet").num_rows == 5000


def test_a_script_from_standard_input_gives_its_last_answer(sql):
    script = "\ufeffCREATE MACRO twice(n) AS n * 2;\r\n-- é\r\nSELECT twice(21) AS n;\r\n"
    assert sql("-", "--json", typed=script.encode()).stdout == '{"n":42}\n'
    assert "not UTF-8, at byte 8" in sql("-", typed=b"SELECT '\xe9'", status=2).stderr


def test_the_macros_decode_plain_json_and_nothing_else(sql):
    def payload(data, encoding=b"json/plain"):
        return {"metadata": {"encoding": b64encode(encoding).decode()}, "data": b64encode(data).decode()}

    decoded = {"metadata": {"encoding": "json/plain"}, "data": {"b": 2}}
    others = [
        payload(b"1", b"binary/encrypted"),
        payload(b"\xff"),
        payload(b"{"),
        payload(b"") | {"data": "?"},
        7,
    ]
    payloads = json.dumps({"payloads": [payload('{"a":"é"}'.encode()), decoded, *others]})
    answer = sql(
        f"SELECT decode_payloads('{payloads}') AS all, decode_payload(NULL) AS none", "--json"
    ).stdout
    assert json.loads(answer) == {"all": [{"a": "é"}, {"b": 2}, *[None] * 5], "none": None}


def test_no_extension_is_ever_downloaded(sql):
    assert (
        sql("SELECT current_setting('autoinstall_known_extensions') AS on", "--json").stdout
        == '{"on":false}\n'
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["SELEC 1"], "SELEC"),
        ([" ; "], "the query is empty"),
        (["SELECT worklfow FROM executions", "--csv"], '"workflow"'),
        (["FROM execution"], '"executions"'),
        (["SELECT 'x'::INT", "--csv"], "Could not convert"),
        (["SELECT 1", "--csv", "--json"], "csv and json"),
        (["SELECT 1", "--csv", "--output", "a.parquet"], "csv and parquet"),
        (["SELECT 1", "--output", "a.xlsx"], "must end in .parquet"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(sql, arguments, cause):
    result = sql(*arguments, status=2)
    assert cause in result.stderr and result.stdout == ""


def test_a_place_that_is_no_archive_is_not_taken_for_an_empty_one(sql, tmp_path):
    assert "needs --data-dir, or EBBTIDE_ARCHIVE_URL" in invoke("sql", "SELECT 1", status=2).stderr
    (tmp_path / "archive/ebbtide.json").write_text(json.dumps(MARKER | {"role": "hot"}))
    assert "is a hot store" in sql("SELECT 1", status=2).stderr
    (tmp_path / "archive/ebbtide.json").unlink()
    assert "holds no archive" in sql("SELECT 1", status=1).stderr


def test_a_folders_own_archive_goes_before_the_one_in_the_settings(sql, tmp_path):
    env = {"EBBTIDE_ARCHIVE_URL": str(tmp_path / "other")}
    assert f"{tmp_path}/archive holds" in sql("SELECT 1", env=env).stderr
    (tmp_path / "archive").rename(tmp_path / "other")
    assert f"{tmp_path}/other holds" in sql("SELECT 1", env=env).stderr


def test_without_duckdb_it_names_the_extra(sql, monkeypatch):
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    assert 'pip install ".[sql]"' in sql("SELECT 1", status=2).stderr


@pytest.mark.slow
def test_ctrl_c_stops_a_query_that_has_begun_to_answer(sql, tmp_path):
    endless = "FROM range(1e15::BIGINT) WHERE range < 1e6 OR hash(range) = 1"
    command = [*EBBTIDE, "sql", "--data-dir", tmp_path, "--json", endless]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment({})
    ) as process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGINT)
            printed, said = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, said) == (130, b"Interrupted: stopped by Ctrl-C\n")
    assert printed.endswith(BROKEN_OFF)
