"""Only names are judged here: no store is opened, and nothing is looked up."""

import os
import socket
from pathlib import Path

import pytest

from ebbtide.config.urls import parse_store_url
from ebbtide.stores.domains import failure_domain, is_off_node

NO_FILES = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}


def domain(text: str, **environ: str) -> str:
    url = parse_store_url(text)
    found = failure_domain(url, NO_FILES | environ)
    assert is_off_node(url, NO_FILES | environ) == (found not in ("node", "unknown"))
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/mnt/other-disk", "node"),
        ("s3://one", "aws"),
        ("s3://two?region=eu-west-1", "aws"),
        ("s3://b?endpoint=https://s3.eu-west-1.amazonaws.com", "aws"),
        ("s3://b?endpoint=https://S3.us-east-2.amazonaws.com.", "aws"),
        ("gs://b", "google"),
        ("s3://b?endpoint=https://storage.googleapis.com", "google"),
        ("gs://b?endpoint=https://storage.europe-west3.rep.googleapis.com", "google"),
        ("az://b", "azure"),
        ("az://b?endpoint=https://account.blob.core.windows.net", "azure"),
        ("s3://b?endpoint=https://s3.us-west-004.backblazeb2.com", "backblaze"),
        ("s3://b?endpoint=https://amazonaws.com.example", "amazonaws.com.example"),
        ("s3://b?endpoint=http://store.example:9000", "store.example"),
        ("s3://b?endpoint=http://store.example:9001", "store.example"),
        ("s3://b?endpoint=http://minio:9000", "unknown"),
        ("/mnt/nfs?domain=Filer", "filer"),
        ("s3://b?endpoint=http://127.0.0.1:9000&domain=tunnel", "tunnel"),
        ("s3://b?domain=unknown", "unknown"),
        ("s3://b?domain=node", "node"),
    ],
)
def test_a_store_is_in_the_domain_of_its_provider_its_host_or_its_declaration(
    text: str, expected: str
) -> None:
    assert domain(text) == expected


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "localhost.",
        "s3.localhost",
        "127.0.0.9",
        "127.1",
        "0.0.0.0",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "host.docker.internal",
        "box7",
        "box7.example",
    ],
)
def test_loopback_and_our_own_name_are_this_node(host: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(socket, "gethostname", lambda: "Box7.example")
    assert domain(f"s3://b?endpoint=http://{host}:9000") == "node"


@pytest.mark.parametrize(
    ("scheme", "variable"),
    [
        ("s3", "AWS_ENDPOINT_URL"),
        ("s3", "AWS_ENDPOINT_URL_S3"),
        ("gs", "GOOGLE_BASE_URL"),
        ("az", "AZURE_STORAGE_ENDPOINT"),
    ],
)
def test_an_endpoint_from_a_variable_is_not_taken_for_the_provider(scheme: str, variable: str) -> None:
    assert domain(f"{scheme}://b", **{variable: "http://127.0.0.1:9000"}) == "node"
    assert domain(f"{scheme}://b", **{variable: "https://store.example"}) == "unknown"
    assert domain(f"{scheme}://b", **{variable: "http://["}) == "unknown"
    assert domain(f"{scheme}://b?endpoint=https://a.example", **{variable: "http://[::1]"}) == "a.example"


def test_the_azure_emulator_is_this_node() -> None:
    assert domain("az://b", AZURE_STORAGE_USE_EMULATOR="true") == "node"


def test_an_endpoint_in_the_aws_files_makes_the_domain_unknown(tmp_path: Path) -> None:
    config = tmp_path / "config"
    config.write_text("[default]\nregion = eu-west-1\n")
    assert domain("s3://b", AWS_CONFIG_FILE=str(config)) == "aws"
    config.write_text("[services local]\ns3 =\n  endpoint_url = http://127.0.0.1:9000\n")
    assert domain("s3://b", AWS_CONFIG_FILE=str(config)) == "unknown"
