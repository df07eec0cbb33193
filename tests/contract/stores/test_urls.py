import subprocess
import sys
from pathlib import Path

import pytest

from ebbtide.config.urls import overlap, parse_store_url


@pytest.mark.parametrize(
    "text",
    [
        "/var/hot",
        "/var/a b/100%/#1/what?/é",
        "/mnt/nas?domain=nas",
        "s3://bucket",
        "s3://bucket/a%20b/c%3Fd?endpoint=http://[::1]:9000&region=eu-west-1&domain=a%26b&driver=obstore",
        "s3://bucket/p?sse_kms_key=arn:aws:kms:eu-west-1:1:key/a+b",
        "gs://bucket/p",
        "az://container/p",
    ],
)
def test_a_url_survives_being_written_out(text: str) -> None:
    url = parse_store_url(text)
    assert parse_store_url(str(url)) == url


def test_a_plain_path_is_made_absolute(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    assert parse_store_url("data/../hot/").path == str(tmp_path / "hot")


def test_spellings_of_one_place_share_a_name() -> None:
    spellings = [
        "s3://b/p?endpoint=http://127.0.0.1",
        "S3://b//p/?region=x&endpoint=HTTP://LocalHost:80/&sse_kms_key=k&domain=d",
    ]
    assert {parse_store_url(text).name for text in spellings} == {spellings[0]}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (" ", "empty"),
        ("ftp://host/p", "unknown store scheme 'ftp'"),
        ("s3:/bucket", "expected '//'"),
        ("s3://", "BUCKET"),
        ("s3://b/../p", "segment"),
        ("file://relative/path", "three slashes"),
        ("s3://b?endpiont=x", "unknown option 'endpiont'"),
        ("/hot?region=x", "unknown option 'region'"),
        ("s3://b?region=a&region=b", "twice"),
        ("s3://b?region=", "needs a value"),
        ("s3://b?driver=other", "unknown driver"),
        ("s3://b?endpoint=localhost:9000", "http://HOST:PORT"),
        ("s3://b?endpoint=http://host:port", "http://HOST:PORT"),
        ("s3://key:hunter2@b/p", "credentials"),
        ("s3://key:hunter2/x@b/p", "credentials"),
        ("s3://b?endpoint=http://key:hunter2@host", "credentials"),
        ("s3://b?secret_access_key=hunter2", "credentials"),
    ],
)
def test_a_bad_url_is_refused_without_repeating_secrets(text: str, complaint: str) -> None:
    with pytest.raises(ValueError, match=complaint) as refusal:
        parse_store_url(text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("/data/hot", "file:///data/hot/", True),
        ("/data/hot", "/data/hot/archive", True),
        ("/data/hot", "/data/hotter", False),
        ("s3://b", "s3://b/p", True),
        ("s3://b/p", "s3://b/pp", False),
        ("s3://b/p", "gs://b/p", False),
        ("s3://b/p?region=x", "s3://b/p?endpoint=https://s3.eu-west-1.amazonaws.com", True),
        ("s3://b/p?endpoint=http://localhost:1", "s3://b/p/q?endpoint=http://127.0.0.1:1/", True),
        ("s3://b/p?endpoint=http://localhost:1", "s3://b/p?endpoint=http://localhost:2", False),
    ],
)
def test_equal_and_nested_places_overlap(a: str, b: str, expected: bool) -> None:
    first, second = parse_store_url(a), parse_store_url(b)
    assert overlap(first, second) is overlap(second, first) is expected


def test_overlap_sees_through_symbolic_links(tmp_path: Path) -> None:
    (tmp_path / "hot").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "hot")
    assert overlap(parse_store_url(f"{tmp_path}/hot"), parse_store_url(f"{tmp_path}/link/not-made-yet"))


def test_users_of_a_directory_do_not_import_the_s3_sdk() -> None:
    program = "import sys, ebbtide.stores.factory; sys.exit('botocore' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
