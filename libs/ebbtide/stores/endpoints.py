"""Which server a remote store's requests go to, and whose it is."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from ebbtide.config.urls import StoreUrl

_PROVIDER_BY_SCHEME = {"s3": "aws", "gs": "google", "az": "azure"}
_PROVIDER_BY_SUFFIX = {
    "amazonaws.com": "aws",
    "amazonaws.com.cn": "aws",
    "api.aws": "aws",
    "googleapis.com": "google",
    "core.windows.net": "azure",
    "storage.azure.net": "azure",
    "core.chinacloudapi.cn": "azure",
    "core.usgovcloudapi.net": "azure",
    "fabric.microsoft.com": "azure",
    "backblazeb2.com": "backblaze",
    "r2.cloudflarestorage.com": "cloudflare",
    "digitaloceanspaces.com": "digitalocean",
    "your-objectstorage.com": "hetzner",
    "linodeobjects.com": "linode",
    "oraclecloud.com": "oracle",
    "cloud.ovh.net": "ovh",
    "scw.cloud": "scaleway",
    "wasabisys.com": "wasabi",
}
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_AZURITE = "http://127.0.0.1:10000"


def endpoint_of(url: StoreUrl, environ: Mapping[str, str]) -> str | None:
    """The URL's own endpoint, else one that the provider's variables name, else None."""
    if url.endpoint:
        return url.endpoint
    if url.scheme == "az" and is_on(environ, "AZURE_STORAGE_USE_EMULATOR"):
        return environ.get("AZURITE_BLOB_STORAGE_URL") or _AZURITE
    return next(filter(None, map(environ.get, _ENDPOINT_VARIABLES[url.scheme])), None)


def provider_of(scheme: str, endpoint: str | None) -> str | None:
    """None for a server that belongs to no provider that we know."""
    if endpoint is None:
        return _PROVIDER_BY_SCHEME[scheme]
    host = f".{host_of(endpoint)}"
    return next((name for suffix, name in _PROVIDER_BY_SUFFIX.items() if host.endswith(f".{suffix}")), None)


def host_of(endpoint: str) -> str:
    """Empty if there is none: a variable, unlike a store URL, has not been validated."""
    try:
        return (urlsplit(endpoint).hostname or "").rstrip(".")
    except ValueError:
        return ""


def aws_files_may_redirect(environ: Mapping[str, str]) -> bool:
    """Which profile and service an `endpoint_url` applies to is for the SDK to say, so any counts."""
    for name, default in (("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")):
        try:
            text = Path(os.path.expanduser(environ.get(name, f"~/.aws/{default}"))).read_bytes()
        except FileNotFoundError:
            continue
        except OSError:
            return True
        if re.search(rb"(?im)^\s*endpoint_url\s*[=:]", text):
            return True
    return False


def is_on(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").lower() in ("1", "true", "on", "yes", "y")
