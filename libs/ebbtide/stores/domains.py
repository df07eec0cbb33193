"""Failure domains, from where a store really is."""

from urllib.parse import urlsplit

from ebbtide.domain.durability import THIS_NODE
from ebbtide.stores.urls import StoreUrl, is_loopback

_PROVIDERS = {"s3": "aws", "gs": "google", "az": "azure"}


def failure_domain(url: StoreUrl) -> str:
    if url.domain is not None:
        return url.domain
    if url.scheme == "file":
        return THIS_NODE
    if url.endpoint is None:
        return _PROVIDERS[url.scheme]
    host = urlsplit(url.endpoint).hostname or ""
    return THIS_NODE if is_loopback(host) else host


def is_off_node(url: StoreUrl | None) -> bool:
    return url is not None and failure_domain(url) != THIS_NODE
