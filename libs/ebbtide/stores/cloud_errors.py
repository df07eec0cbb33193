"""Sorts what obstore raises. Its types are too coarse, so the server's answer is read from the text."""

import re

from obstore import exceptions as sdk

from ebbtide.stores.backend import TimedOut, Transient
from ebbtide.stores.base import StoreDenied, StoreError
from ebbtide.stores.refusals import kind_of

SDK_ERRORS = (sdk.BaseError, OSError, ValueError)


def code_of(error: Exception) -> str:
    found = re.search(r"<Code>([\w.]+)</Code>", str(error))
    return found[1] if found else ""


def status_of(error: Exception) -> int:
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else 0


def says_no_such_key(error: Exception) -> bool:
    """Any other 404 is a missing bucket, or comes from something that is not the store."""
    return code_of(error) in ("NoSuchKey", "BlobNotFound")


def says_wrong_range(error: Exception) -> bool:
    return status_of(error) == 416 or (
        not status_of(error)
        and re.search(r"Range|NotPartial", str(error).partition("Debug source:")[2]) is not None
    )


def translate(error: Exception, context: str) -> StoreError:
    code, status = code_of(error), status_of(error)
    if isinstance(error, TimeoutError):
        return TimedOut(f"{context}: no answer in time")
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return StoreError(f"{context}: {code}: the bucket or container does not exist")
    if status:
        message = re.search(r"<Message>([^<\n]*)", str(error))
        return kind_of(code, status)(f"{context}: {code or status}: {message[1] if message else 'refused'}")
    # A URL's query may hold a shared access signature.
    text = re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", str(error).partition("\n")[0])
    if isinstance(error, sdk.PermissionDeniedError | sdk.UnauthenticatedError):
        return StoreDenied(f"{context}: {text}")
    return (Transient if "HttpError" in str(error) else StoreError)(f"{context}: {text}")
