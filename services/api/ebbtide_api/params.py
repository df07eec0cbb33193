"""Reading ids, dates and cursors from a request."""

import base64
import re
from datetime import date
from typing import Annotated, TypeVar
from urllib.parse import quote, unquote_to_bytes

import msgspec
from fastapi import Query

from ebbtide.domain.errors import UsageError
from ebbtide.domain.events import InvalidEvent, check_id
from ebbtide.domain.filters import InvalidDate
from ebbtide.history.reader import NotFound

T = TypeVar("T")
IdInQuery = Annotated[str | None, Query(alias="id", description="The id, where the path has `-` for it.")]


def execution_id_of(segment: str) -> str:
    """The router leaves the path as it was sent, so that an id is decoded exactly once."""
    try:
        return check_id("execution_id", unquote_to_bytes(segment.encode("latin-1")).decode())
    except (InvalidEvent, UnicodeDecodeError) as error:
        raise NotFound(f"no execution can have this id: {error}") from None


def addressed(segment: str, instead: str | None) -> str:
    """A browser resolves `.` and `..` in a path, however they are encoded. It asks for `-?id=..` instead."""
    return execution_id_of(quote(instead) if segment == "-" and instead else segment)


def check_date(name: str, text: str) -> str:
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII):
            return date.fromisoformat(text).isoformat()
    except ValueError:
        pass
    raise InvalidDate(f"`{name}` must be a date that exists, as YYYY-MM-DD, not {text[:40]!r}")


def check_text(name: str, text: str | None) -> str | None:
    if text and "\0" in text:
        raise UsageError(f"`{name}` holds a NUL character")
    return text or None


def encode_cursor(value: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(value)).decode().rstrip("=")


def decode_cursor(cursor: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise UsageError("`cursor` must be the `next` of an earlier page") from None
