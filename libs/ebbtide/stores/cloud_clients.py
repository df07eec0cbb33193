"""Builds the obstore client for a store URL. This makes no request."""

from collections.abc import Mapping
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from ebbtide.config.urls import StoreUrl
from ebbtide.stores.access import is_anonymous
from ebbtide.stores.endpoints import endpoint_of
from ebbtide.stores.google_federation import federated_provider

Client = S3Store | GCSStore | AzureStore

_GOOGLE = "https://storage.googleapis.com"


def build_client(url: StoreUrl, environ: Mapping[str, str]) -> Client:
    endpoint = endpoint_of(url, environ)
    anonymous = is_anonymous(url, environ)
    config: dict[str, Any] = {"skip_signature": anonymous}
    options: dict[str, Any] = {
        # Handles retry, and the back end sets each request's time limit by its size.
        "retry_config": {"max_retries": 0},
        "client_options": {
            "allow_http": (endpoint or "").startswith("http://"),
            "connect_timeout": "2s",
            "timeout": "1day",
        },
    }
    if url.scheme == "gs":
        # Always named, or a key file could send requests elsewhere than the failure domain says.
        config["base_url"] = endpoint or _GOOGLE
        if anonymous:
            # With no token at hand, a put asks the metadata server for one even when told not to sign.
            config["bearer_token"] = "anonymous"
        else:
            options["credential_provider"] = federated_provider(environ)
        return GCSStore(url.bucket, **config, **options)
    if url.scheme == "az":
        if url.endpoint:
            config |= {"endpoint": url.endpoint, "use_emulator": False}
        return AzureStore(url.bucket, **config, **options)
    config |= {"conditional_put": "etag", "disable_bulk_delete": True}
    if endpoint:
        config |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
        config["virtual_hosted_style_request"] = False
    if url.region:
        config["region"] = url.region
    if url.sse_kms_key:
        config |= {"server_side_encryption": "aws:kms", "sse_kms_key_id": url.sse_kms_key}
    return S3Store(url.bucket, **config, **options)
