"""Google's credential files that obstore can't read, such as those of workload identity federation."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ebbtide.stores.access import GCLOUD_LOGIN
from ebbtide.stores.backend import Transient
from ebbtide.stores.base import StoreDenied

if TYPE_CHECKING:
    from obstore.store import GCSCredential

_TYPES = ("external_account", "external_account_authorized_user", "impersonated_service_account")
_PREFERRED = (
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_BEARER_TOKEN",
)
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def federated_provider(environ: Mapping[str, str]) -> "Callable[[], Awaitable[GCSCredential]] | None":
    """Return None where the credentials are for obstore to read, or to complain of."""
    path = environ.get("GOOGLE_APPLICATION_CREDENTIALS") or Path(environ.get("HOME", "/"), GCLOUD_LOGIN)
    try:
        info = msgspec.json.decode(Path(path).read_bytes(), type=dict[str, Any])
    except (OSError, ValueError):
        return None
    if info.get("type") not in _TYPES or any(map(environ.get, _PREFERRED)):
        return None
    return lambda: asyncio.to_thread(_exchange, info["type"])


def _exchange(account_type: str) -> "GCSCredential":
    import google.auth
    from google.auth.credentials import with_scopes_if_required
    from google.auth.exceptions import GoogleAuthError, TransportError
    from obstore.auth.google import GoogleCredentialProvider

    try:
        # Given scopes here, it would also look the project up, which takes a further permission.
        credentials, _ = google.auth.default()
        return GoogleCredentialProvider(with_scopes_if_required(credentials, [_SCOPE]))()  # type: ignore[no-untyped-call]
    except (GoogleAuthError, OSError, ValueError) as error:
        kind = Transient if isinstance(error, TransportError) else StoreDenied
        raise kind(f"Google's {account_type} credentials gave no token: {error}") from None
