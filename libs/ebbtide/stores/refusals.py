"""What a server's error code and status mean for us, whichever client received them."""

from ebbtide.stores.backend import Transient
from ebbtide.stores.base import InColdStorage, StoreDenied, StoreError, StoreFull

_DENIED = {"AccessDenied", "ExpiredToken", "InvalidToken", "KMS.DisabledException"}
_COLD = {"InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"}
_FULL = {"QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded"}
_TRANSIENT = {
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "KMS.ThrottlingException",
    "OperationAborted",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "ThrottlingException",
}


def kind_of(code: str, status: int = 0) -> type[StoreError]:
    if code in _COLD:
        return InColdStorage
    if code in _FULL or status == 507:
        return StoreFull
    if code in _DENIED or status in (401, 403):
        return StoreDenied
    if code in _TRANSIENT or status in (408, 429) or (status >= 500 and status != 501):
        return Transient
    return StoreError
