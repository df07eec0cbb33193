"""Parsers for the text of one setting. Each raises ValueError with the words that follow its name."""

import ipaddress
import math
import re
from collections.abc import Callable
from decimal import Decimal

from ebbtide.config.urls import StoreUrl, parse_store_url
from ebbtide_client.rules.values import http_url as http_url
from ebbtide_client.rules.values import log_name as log_name
from ebbtide_client.rules.values import nats_url as nats_url
from ebbtide_client.rules.values import path as path
from ebbtide_client.rules.values import token as token

_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_BYTE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("i", 1024), ("ib", 1024))
}
_LARGEST_INTEGER = 2**63 - 1
# A thousand years of hours: any date can still be computed from a window this long.
_LARGEST_NUMBER = 1000 * 365 * 24
_DECIMAL = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_CRON_FIELDS = (
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 7, "sun mon tue wed thu fri sat"),
)


def flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"must be 1/true/yes/on or 0/false/no/off, not {text!r}")
    return _FLAGS[text.lower()]


def integer(lowest: int, highest: int = _LARGEST_INTEGER) -> Callable[[str], int]:
    bounds = f"of {lowest} or more" if highest == _LARGEST_INTEGER else f"from {lowest} to {highest}"

    def parse(text: str) -> int:
        if not re.fullmatch(r"\+?[0-9]{1,19}", text) or not lowest <= int(text) <= highest:
            raise ValueError(f"must be a whole number {bounds}, not {text!r}")
        return int(text)

    return parse


count = integer(1)


def _positive(text: str, highest: float) -> float:
    if not _DECIMAL.fullmatch(text) or not 0 < float(text) < math.inf:
        raise ValueError(f"must be a number above 0, not {text!r}")
    if float(text) > highest:
        raise ValueError(f"must be at most {highest}, not {text!r}")
    return float(text)


def hours(text: str) -> float:
    return _positive(text, _LARGEST_NUMBER)


def seconds(text: str) -> float:
    return _positive(text, _LARGEST_NUMBER * 3600)


def seconds_or_off(text: str) -> float | None:
    return None if text.lower() == "off" else seconds(text)


def percent(text: str) -> float:
    value = _positive(text, math.inf)
    if value >= 100:
        raise ValueError(f"must be below 100, not {text!r}")
    return value


def byte_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]{1,9})?) *([a-z]*)", text.lower())
    if match and match[2] in _BYTE_UNITS:
        size = Decimal(match[1]) * _BYTE_UNITS[match[2]]
        if 1 <= size <= _LARGEST_INTEGER and (_BYTE_UNITS[match[2]] > 1 or size == int(size)):
            return int(size)
    raise ValueError(f"must be a size above 0, such as 1048576, 8MiB or 2GB, not {text!r}")


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(f"must be one of {', '.join(choices)}, not {text!r}")

    return parse


def host(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]+", text):
        try:
            ipaddress.ip_address(text)
        except ValueError:
            raise ValueError("must be a host name or an IP address, with no scheme or port") from None
    return text


def cron(text: str) -> str:
    fields = text.lower().split()
    if len(fields) != len(_CRON_FIELDS) or not all(
        _is_cron_term(term, *bounds)
        for field, bounds in zip(fields, _CRON_FIELDS, strict=True)
        for term in field.split(",")
    ):
        raise ValueError(f"must be five cron fields, such as '0 3 * * *', not {text!r}")
    return text


def _is_cron_term(term: str, lowest: int, highest: int, names: str) -> bool:
    match = re.fullmatch(r"(?:\*|([0-9]{1,2}|[a-z]+)(?:-([0-9]{1,2}|[a-z]+))?)(?:/0*[1-9][0-9]*)?", term)
    return match is not None and all(
        lowest <= int(end) <= highest if end.isdigit() else end in names.split()
        for end in match.groups()
        if end is not None
    )


# The values below can hold a password, so no message repeats them.


def http_urls(text: str) -> tuple[str, ...]:
    return tuple(http_url(item.strip()) for item in text.split(",") if item.strip())


def database_url(text: str) -> str:
    if not re.match(r"(sqlite|postgres|postgresql)(\+\w+)?://", text):
        raise ValueError("must begin with sqlite:/// or postgresql://")
    if re.match(r"postgres[^:]*://[^:/]*:[^@]*@[^?]*@", text):
        # The rest of the password would be taken for the host, and errors name the host.
        raise ValueError("has an @ in its password: write it as %40")
    return text


def store_url(text: str) -> StoreUrl:
    try:
        return parse_store_url(text)
    except ValueError as error:
        reason = "it holds credentials, or is malformed" if "@" in text else str(error)
        raise ValueError(f"is not a store URL: {reason}") from None


def store_urls(text: str) -> tuple[StoreUrl, ...]:
    return tuple(store_url(item.strip()) for item in text.split(",") if item.strip())
