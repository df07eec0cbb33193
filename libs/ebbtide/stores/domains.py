"""Failure domains, from where a store really is. A doubt never counts as a second domain."""

import ipaddress
import os
import socket
from collections.abc import Mapping

from ebbtide.config.urls import StoreUrl, is_loopback
from ebbtide.domain.durability import THIS_NODE
from ebbtide.stores.endpoints import aws_files_may_redirect, endpoint_of, host_of, provider_of

UNKNOWN = "unknown"

_CONTAINER_HOSTS = ("host.docker.internal", "host.containers.internal", "host.minikube.internal")


def failure_domain(url: StoreUrl, environ: Mapping[str, str] = os.environ) -> str:
    if url.domain is not None:
        return url.domain.strip().lower() or UNKNOWN
    if url.scheme == "file":
        return THIS_NODE
    endpoint = endpoint_of(url, environ)
    if endpoint is None and url.scheme == "s3" and aws_files_may_redirect(environ):
        return UNKNOWN
    if provider := provider_of(url.scheme, endpoint):
        return provider
    host = host_of(endpoint or "")
    if _is_this_machine(host):
        return THIS_NODE
    # A variable need not be the same for every service. A bare name, such as `minio`, is as
    # likely a container beside us as another machine.
    return host if url.endpoint and ("." in host or ":" in host) else UNKNOWN


def is_off_node(url: StoreUrl | None, environ: Mapping[str, str] = os.environ) -> bool:
    return url is not None and failure_domain(url, environ) not in (THIS_NODE, UNKNOWN)


def _is_this_machine(host: str) -> bool:
    """No name is looked up: the answer must not change with an outage of DNS."""
    if is_loopback(host) or host in _CONTAINER_HOSTS:
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.partition(".")[0] == socket.gethostname().lower().partition(".")[0]
    return _is_own_address(address)


def _is_own_address(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """Only an address of our own can be bound. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as unused:
            unused.bind((str(address), 0))
    except OSError:
        return False
    return True
