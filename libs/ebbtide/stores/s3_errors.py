"""Sorts what the S3 SDK raises into what is worth another attempt and what is not."""

import aiohttp
from botocore import exceptions as sdk
from botocore.parsers import ResponseParserError

from ebbtide.stores.backend import TimedOut, Transient
from ebbtide.stores.base import StoreDenied, StoreError
from ebbtide.stores.refusals import kind_of

# ValueError is how the SDK refuses a malformed endpoint or setting.
SDK_ERRORS = (
    sdk.ClientError,
    sdk.BotoCoreError,
    ResponseParserError,
    aiohttp.ClientError,
    OSError,
    ValueError,
)


def code_of(error: sdk.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def translate(error: Exception, context: str) -> StoreError:
    if isinstance(error, sdk.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        message = error.response.get("Error", {}).get("Message", "")
        return kind_of(code_of(error), status)(f"{context}: {code_of(error)}: {message}")
    if isinstance(error, TimeoutError | sdk.ConnectTimeoutError | sdk.ReadTimeoutError):
        return TimedOut(f"{context}: no answer in time")
    if isinstance(error, sdk.NoCredentialsError | sdk.PartialCredentialsError):
        return StoreDenied(
            f"{context}: no credentials, and anonymous access is refused; "
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    broken = (sdk.ConnectionError, sdk.HTTPClientError, sdk.IncompleteReadError, aiohttp.ClientError, OSError)
    return (Transient if isinstance(error, broken) else StoreError)(f"{context}: {error}")
