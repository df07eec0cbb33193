"""Whether a store is reached with credentials or without, decided before any request."""

from collections.abc import Mapping
from pathlib import Path

from ebbtide.config.urls import StoreUrl
from ebbtide.stores.base import StoreDenied
from ebbtide.stores.endpoints import endpoint_of, is_on, provider_of

_CREDENTIAL_VARIABLES = {
    "s3": (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_METADATA_ENDPOINT",
    ),
    "gs": (
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_SERVICE_ACCOUNT_PATH",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "GOOGLE_BEARER_TOKEN",
        "GCE_METADATA_HOST",
    ),
    "az": (
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_MASTER_KEY",
        "AZURE_STORAGE_SAS_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_STORAGE_TOKEN",
        "AZURE_CLIENT_ID",
        "AZURE_STORAGE_CLIENT_ID",
        "AZURE_MSI_ENDPOINT",
        "AZURE_MSI_RESOURCE_ID",
        "AZURE_OBJECT_ID",
        "AZURE_USE_AZURE_CLI",
        "AZURE_STORAGE_USE_EMULATOR",
    ),
}
_SKIP_VARIABLES = {"s3": "AWS_SKIP_SIGNATURE", "gs": "GOOGLE_SKIP_SIGNATURE", "az": "AZURE_SKIP_SIGNATURE"}
_PLATFORM_VARIABLES = {"s3": (), "gs": ("K_SERVICE", "CLOUD_RUN_JOB"), "az": ("IDENTITY_ENDPOINT",)}
# How each cloud's machines, which have an identity of their own, describe themselves.
_FIRMWARE_SIGNS = {
    "s3": ("sys_vendor", "Amazon EC2"),
    "gs": ("product_name", "Google"),
    "az": ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
}
_FIRMWARE = Path("/sys/class/dmi/id")
GCLOUD_LOGIN = ".config/gcloud/application_default_credentials.json"


class AnonymousAccess(StoreDenied):
    """The store would be reached without credentials, which was not allowed."""

    code = "anonymous_access"


def is_anonymous(url: StoreUrl, environ: Mapping[str, str], firmware: Path = _FIRMWARE) -> bool:
    """Raises AnonymousAccess for a cloud: a bucket that we could write that way, anyone could."""
    variables, skip = _CREDENTIAL_VARIABLES[url.scheme], _SKIP_VARIABLES[url.scheme]
    named = any(map(environ.get, variables))
    if provider_of(url.scheme, endpoint_of(url, environ)) is None:
        # The machine's own identity is never offered to a server that is not its cloud's.
        return is_on(environ, skip) or not named
    refusal = f"{url.name}: anonymous access to a cloud host is refused"
    if is_on(environ, skip):
        raise AnonymousAccess(f"{refusal}; unset {skip}")
    if not named and not _has_own_identity(url.scheme, environ, firmware):
        raise AnonymousAccess(f"{refusal}, and there are no credentials; set {variables[0]}, for example")
    return False


def _has_own_identity(scheme: str, environ: Mapping[str, str], firmware: Path) -> bool:
    if any(map(environ.get, _PLATFORM_VARIABLES[scheme])):
        return True
    if scheme == "s3" and is_on(environ, "AWS_EC2_METADATA_DISABLED"):
        return False
    name, sign = _FIRMWARE_SIGNS[scheme]
    try:
        if scheme == "gs" and "HOME" in environ and Path(environ["HOME"], GCLOUD_LOGIN).is_file():
            return True
        return (firmware / name).read_text().startswith(sign)
    except OSError:
        return False
