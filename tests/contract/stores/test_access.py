"""The decision alone, on a made-up environment and machine: no store is opened."""

from pathlib import Path

import pytest

from ebbtide.config.urls import parse_store_url
from ebbtide.stores.access import AnonymousAccess, is_anonymous

CLOUDS = [
    ("gs://b", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SKIP_SIGNATURE"),
    ("gs://b?endpoint=https://storage.googleapis.com", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SKIP_SIGNATURE"),
    ("az://b", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_SKIP_SIGNATURE"),
    ("s3://b?driver=obstore", "AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"),
]


@pytest.mark.parametrize(("text", "credentials", "skip"), CLOUDS)
def test_a_cloud_host_is_never_reached_anonymously(
    text: str, credentials: str, skip: str, tmp_path: Path
) -> None:
    url = parse_store_url(text)
    assert not is_anonymous(url, {credentials: "dummy"}, tmp_path)
    with pytest.raises(AnonymousAccess, match=r"anonymous access .* refused, and there are no credentials"):
        is_anonymous(url, {}, tmp_path)
    with pytest.raises(AnonymousAccess, match=f"anonymous access .* refused; unset {skip}"):
        is_anonymous(url, {credentials: "dummy", skip: "true"}, tmp_path)


def test_a_machines_own_identity_counts_only_for_its_own_cloud(tmp_path: Path) -> None:
    (tmp_path / "product_name").write_text("Google Compute Engine\n")
    assert not is_anonymous(parse_store_url("gs://b"), {}, tmp_path)
    assert is_anonymous(parse_store_url("gs://b?endpoint=http://127.0.0.1:9"), {}, tmp_path)
    with pytest.raises(AnonymousAccess):
        is_anonymous(parse_store_url("az://b"), {}, tmp_path)
